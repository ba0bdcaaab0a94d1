// Exported NMS, with no Python: nms BOXES.txt IOU prints the indices that are kept.
// Each line of the file is "x1 y1 x2 y2 score", as to_text.py writes it.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <vector>

#include "warpfit_nms.h"

#ifdef ON_A_GPU
#include <cuda_runtime.h>
static void *allocate(size_t bytes) {
  void *memory = nullptr;
  return cudaMalloc(&memory, bytes) == cudaSuccess ? memory : nullptr;
}
static void copy(void *to, const void *from, size_t bytes) { cudaMemcpy(to, from, bytes, cudaMemcpyDefault); }
#else
static void *allocate(size_t bytes) { return std::malloc(bytes); }
static void copy(void *to, const void *from, size_t bytes) { std::memcpy(to, from, bytes); }
#endif

template <typename T> static T *upload(const std::vector<T> &values) {
  T *memory = static_cast<T *>(allocate(values.size() * sizeof(T)));
  if (memory) copy(memory, values.data(), values.size() * sizeof(T));
  return memory;
}

static int fail(const std::string &message) { return std::cerr << message << "\n", 2; }

int main(int argc, char **argv) {
  char *end = nullptr;
  double iou = argc == 3 ? std::strtod(argv[2], &end) : 0;
  if (!end || end == argv[2] || *end) return fail("usage: nms BOXES.txt IOU");

  std::ifstream file(argv[1]);
  std::vector<float> boxes, scores;
  for (float number; file >> number;) (boxes.size() < 4 * (scores.size() + 1) ? boxes : scores).push_back(number);
  if (!file.eof() || boxes.size() != 4 * scores.size())
    return fail(std::string("cannot read ") + argv[1] + " as lines of x1 y1 x2 y2 score");

  int64_t n = scores.size(), kept = 0;
  std::vector<int64_t> keep(n);
  const float *all_boxes = upload(boxes), *all_scores = upload(scores);
  int64_t *indices = upload(keep);
  size_t bytes = warpfit_nms_workspace_bytes(n, iou, n);
  void *workspace = allocate(bytes);

  std::vector<double> times;
  for (double total = 0; total < 1e5 || times.size() < 3; total += times.back()) {
    auto start = std::chrono::steady_clock::now();
    int status = warpfit_nms(all_boxes, n, all_scores, iou, indices, n, &kept, workspace, bytes, nullptr);
    if (status != WARPFIT_OK) return fail("NMS failed with status " + std::to_string(status) + "; see warpfit_nms.h");
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }

  if (kept) copy(keep.data(), indices, kept * sizeof(int64_t));
  for (int64_t k = 0; k < kept; k++) std::cout << keep[k] << "\n";
  std::sort(times.begin(), times.end());
  std::cerr << "kept " << kept << " of " << n << " boxes in " << times[times.size() / 2] << " us\n";
}
