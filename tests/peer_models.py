"""Other libraries' detectors with seeded weights, each as a call that gives what its user would read."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import torch

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": tempfile.gettempdir()}


def picture(side):
    blocks = np.random.default_rng(0).integers(0, 256, (side // 8, side // 8, 3), np.uint8)
    return blocks.repeat(8, 0).repeat(8, 1)


def with_fitted_norms(module, *inputs):
    """Untrained, a deep network's outputs hardly vary, and all its scores would tie."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        module(*inputs)
    return module.eval()


def without_tf32(predict):
    """cuDNN's default keeps 10 bits of each input, so a change in the 24th can move a result by 0.005."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)(predict)


def yolo(name, side):
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml")
    for key, weights in model.model.model[-1].state_dict().items():
        if re.search(r"cv3\.\d\.2\.weight", key):
            weights *= 0.1  # or the best scores would all round to 1
    with_fitted_norms(
        model.model.eval(), torch.from_numpy(picture(side)).permute(2, 0, 1).flip(0)[None] / 255
    )
    return model


def ultralytics(name, device, side):
    model = yolo(name, side)

    def predict():
        (result,) = model.predict(picture(side), conf=1e-4, imgsz=side, device=device, verbose=False)
        return [x.data for x in (result.boxes, result.obb, result.masks, result.keypoints) if x is not None]

    return predict


def mask_rcnn(device, side):
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    torch.manual_seed(0)
    sizes = {"min_size": side, "max_size": side, "rpn_post_nms_top_n_test": side, "box_score_thresh": 0.0}
    model = maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=4, **sizes).to(device)
    images = [torch.from_numpy(picture(side)).permute(2, 0, 1).to(device) / 255]
    with_fitted_norms(model.eval(), images)
    return torch.no_grad()(lambda: model(images))


def sliced(device, side):
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    with tempfile.TemporaryDirectory() as folder:
        yolo("yolo11n", side).save(path := Path(folder, "seeded.pt"))
        options = {"confidence_threshold": 1e-4, "image_size": side, "device": device}
        model = AutoDetectionModel.from_pretrained("ultralytics", model_path=str(path), **options)

    def predict():
        found = get_sliced_prediction(
            picture(2 * side),
            model,
            slice_height=side,
            slice_width=side,
            force_postprocess_type=True,
            verbose=0,
        )
        return torch.tensor(
            [[*x.bbox.to_xyxy(), x.score.value, x.category.id] for x in found.object_prediction_list]
        )

    return predict


def rt_detr(device, side, version="RTDetr"):
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{version}Config")(num_queries=min(side, 300), num_labels=4)
    model = getattr(transformers, f"{version}ForObjectDetection")(config).to(device).eval()
    pixels = torch.from_numpy(picture(side)).permute(2, 0, 1)[None].to(device) / 255
    return torch.no_grad()(lambda: model(pixels)[:2])
