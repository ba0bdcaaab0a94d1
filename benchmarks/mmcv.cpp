// Calls mmcv 2.2.0's unmodified CUDA launchers, with the tensor work that its own Python functions do.
#include <ATen/ATen.h>
#include <torch/csrc/utils/pybind.h>
using at::Tensor;

Tensor nms_rotated_cuda(const Tensor, const Tensor, const Tensor, const Tensor, float, const int);
void box_iou_rotated_cuda(const Tensor, const Tensor, Tensor, const int, const bool);
void IoU3DNMS3DForwardCUDAKernelLauncher(const Tensor, Tensor&, Tensor&, float);
using In = const Tensor&;
Tensor ms_deform_attn_cuda_forward(In, In, In, In, In, int);
void ms_deform_attn_cuda_backward(In, In, In, In, In, In, Tensor&, Tensor&, Tensor&, int);

static Tensor nms_rotated(Tensor boxes, Tensor scores, double threshold) {
  auto order = std::get<1>(scores.sort(0, true));
  return nms_rotated_cuda(boxes, scores, order, boxes.index_select(0, order).contiguous(), threshold, 0);
}

static Tensor box_iou_rotated(Tensor a, Tensor b) {
  auto out = at::zeros({a.size(0), b.size(0)}, a.options());
  box_iou_rotated_cuda(a.contiguous(), b.contiguous(), out, 0, false);
  return out;
}

// It compares footprints.
static Tensor nms3d(Tensor boxes, Tensor scores, double threshold) {
  auto order = std::get<1>(scores.sort(0, true));
  auto keep = at::zeros({boxes.size(0)}, order.options()), count = at::zeros({}, order.options());
  IoU3DNMS3DForwardCUDAKernelLauncher(boxes.index_select(0, order).contiguous(), keep, count, threshold);
  return order.index_select(0, keep.narrow(0, 0, count.item<int64_t>()));
}

static Tensor attention(In value, In shapes, In starts, In locations, In weights) {
  return ms_deform_attn_cuda_forward(value, shapes, starts, locations, weights, 64);
}

static std::vector<Tensor> attention_backward(In value, In shapes, In starts, In locations, In weights, In gradient) {
  std::vector<Tensor> of = {at::zeros_like(value), at::zeros_like(locations), at::zeros_like(weights)};
  ms_deform_attn_cuda_backward(value, shapes, starts, locations, weights, gradient, of[0], of[1], of[2], 64);
  return of;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("attention", &attention);
  m.def("attention_backward", &attention_backward);
  m.def("nms_rotated", &nms_rotated);
  m.def("box_iou_rotated", &box_iou_rotated);
  m.def("nms3d", &nms3d);
}
