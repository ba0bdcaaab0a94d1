// The HIP names that kernels use, in terms of Clang's built-ins. With no ROCm, this lets a kernel be compiled
// far enough to count its registers. The result is never run.
#define __HIPCC_RTC__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))

#define WF_AXES(name, stem) \
  struct name##_t { \
    __declspec(property(get = get_x)) unsigned x; \
    __declspec(property(get = get_y)) unsigned y; \
    __declspec(property(get = get_z)) unsigned z; \
    __device__ static unsigned get_x() { return stem(x); } \
    __device__ static unsigned get_y() { return stem(y); } \
    __device__ static unsigned get_z() { return stem(z); } \
  }; \
  extern const __device__ __attribute__((weak)) name##_t name
#define WF_ITEM(axis) __builtin_amdgcn_workitem_id_##axis()
#define WF_GROUP(axis) __builtin_amdgcn_workgroup_id_##axis()
#define WF_SIZE(axis) __builtin_amdgcn_workgroup_size_##axis()
#define WF_GROUPS(axis) __builtin_amdgcn_grid_size_##axis() / WF_SIZE(axis)
WF_AXES(threadIdx, WF_ITEM);
WF_AXES(blockIdx, WF_GROUP);
WF_AXES(blockDim, WF_SIZE);
WF_AXES(gridDim, WF_GROUPS);

#define __threadfence() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent")
#define __threadfence_block() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup")
#define __syncthreads() (__threadfence_block(), __builtin_amdgcn_s_barrier(), __threadfence_block())

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __umulhi(a, b) ((unsigned)((unsigned long long)(a) * (b) >> 32))
#define __brev __builtin_bitreverse32
#define __brevll __builtin_bitreverse64
#define __clz(word) __builtin_clzg((unsigned)(word), 32)
#define __clzll(word) __builtin_clzg((unsigned long long)(word), 64)

#define WF_LANE (int)__builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0))
#define __ballot(vote) (WF_WAVE == 64 ? __builtin_amdgcn_uicmp(vote, 0, 33) : (unsigned)__builtin_amdgcn_uicmp(vote, 0, 33))
template <typename T> __device__ inline T __shfl(T value, int lane) {
  struct words { int word[sizeof(T) / 4]; } all = __builtin_bit_cast(words, value);
  for (int &word : all.word) word = __builtin_amdgcn_ds_bpermute((lane & WF_WAVE - 1) << 2, word);
  return __builtin_bit_cast(T, all);
}
#define __shfl_xor(value, mask) __shfl(value, WF_LANE ^ (mask))
#define __shfl_up(value, by) __shfl(value, WF_LANE < (by) ? WF_LANE : WF_LANE - (by))
#define __shfl_down(value, by) __shfl(value, WF_LANE + (by) < WF_WAVE ? WF_LANE + (by) : WF_LANE)

#define WF_BUILT_IN(name) \
  template <typename... T> __device__ inline float name##f(T... a) { return __builtin_##name##f(a...); } \
  template <typename... T> __device__ inline double name(T... a) { return __builtin_##name(a...); }
WF_BUILT_IN(sqrt) WF_BUILT_IN(fabs) WF_BUILT_IN(copysign) WF_BUILT_IN(fma)
WF_BUILT_IN(floor) WF_BUILT_IN(ceil) WF_BUILT_IN(trunc) WF_BUILT_IN(rint)

// These are in ROCm's device library. Their operands stay alive, but their own registers go uncounted.
template <typename T> __device__ inline T wf_uncounted(T a) {
  asm volatile("" : "+v"(a));
  return a;
}
template <typename T, typename... More> __device__ inline T wf_uncounted(T a, More... more) {
  return wf_uncounted(more...), wf_uncounted(a);
}
#define WF_IN_LIBRARY(name) \
  template <typename... T> __device__ inline float name##f(T... a) { return wf_uncounted(a...); } \
  template <typename... T> __device__ inline double name(T... a) { return wf_uncounted(a...); }
WF_IN_LIBRARY(exp) WF_IN_LIBRARY(exp2) WF_IN_LIBRARY(expm1) WF_IN_LIBRARY(erf) WF_IN_LIBRARY(pow)
WF_IN_LIBRARY(log) WF_IN_LIBRARY(log2) WF_IN_LIBRARY(log10) WF_IN_LIBRARY(log1p) WF_IN_LIBRARY(fmod)
WF_IN_LIBRARY(lgamma) WF_IN_LIBRARY(tgamma) WF_IN_LIBRARY(erfc)
WF_IN_LIBRARY(sin) WF_IN_LIBRARY(cos) WF_IN_LIBRARY(tan) WF_IN_LIBRARY(hypot) WF_IN_LIBRARY(atan2)
WF_IN_LIBRARY(asin) WF_IN_LIBRARY(acos) WF_IN_LIBRARY(atan) WF_IN_LIBRARY(sinh) WF_IN_LIBRARY(cosh) WF_IN_LIBRARY(tanh)
// No kernel needs these unless it names them in wf.native.
WF_IN_LIBRARY(cbrt) WF_IN_LIBRARY(rcbrt) WF_IN_LIBRARY(rsqrt) WF_IN_LIBRARY(exp10) WF_IN_LIBRARY(logb)
WF_IN_LIBRARY(asinh) WF_IN_LIBRARY(acosh) WF_IN_LIBRARY(atanh) WF_IN_LIBRARY(sinpi) WF_IN_LIBRARY(cospi)
WF_IN_LIBRARY(erfinv) WF_IN_LIBRARY(erfcinv) WF_IN_LIBRARY(erfcx) WF_IN_LIBRARY(normcdf) WF_IN_LIBRARY(normcdfinv)
WF_IN_LIBRARY(j0) WF_IN_LIBRARY(j1) WF_IN_LIBRARY(y0) WF_IN_LIBRARY(y1) WF_IN_LIBRARY(round) WF_IN_LIBRARY(nearbyint)
WF_IN_LIBRARY(fmin) WF_IN_LIBRARY(fmax) WF_IN_LIBRARY(fdim) WF_IN_LIBRARY(remainder) WF_IN_LIBRARY(nextafter)
#define printf(format, ...) wf_uncounted(0, ##__VA_ARGS__)
