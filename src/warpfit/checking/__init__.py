"""The parts of `warpfit check`: `subjects` finds the kernels, `verdicts` judges them, `report` prints."""
