import pytest
from click.testing import CliRunner

from warpfit.cli import main


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def export(tmp_path):
    """Runs the command, and gives the paths of the header and the source."""

    def run(subject, target, *options):
        result = CliRunner().invoke(
            main, ["export", subject, "--target", target, "-o", str(tmp_path), *options]
        )
        assert result.exit_code == 0, result.output
        return [tmp_path / line for line in result.stdout.splitlines()]

    return run
