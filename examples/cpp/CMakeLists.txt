# warpfit export nms --target sm_53 -o exported     (or --target cpu)
# cmake -S . -B build -DEXPORTED=exported -DCMAKE_CUDA_ARCHITECTURES=53 && cmake --build build
# python to_text.py ../../tests/data/detections/demo.npz boxes.txt && build/nms boxes.txt 0.45
cmake_minimum_required(VERSION 3.18)
project(nms LANGUAGES C CXX)

set(EXPORTED "exported" CACHE PATH "The folder that warpfit export wrote to")
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_STANDARD 14)

add_executable(nms main.cpp)
target_include_directories(nms PRIVATE ${EXPORTED})
target_compile_definitions(nms PRIVATE WARPFIT_EXPLAIN)  # a failure prints its cause

if(EXISTS ${EXPORTED}/warpfit_nms.cu AND EXISTS ${EXPORTED}/warpfit_nms.c)
  message(FATAL_ERROR "${EXPORTED} has an export for a GPU and one for the CPU; give each its own folder")
elseif(EXISTS ${EXPORTED}/warpfit_nms.cu)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set_target_properties(nms PROPERTIES CUDA_STANDARD 14 CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  target_sources(nms PRIVATE ${EXPORTED}/warpfit_nms.cu)
  target_compile_definitions(nms PRIVATE ON_A_GPU)
  target_link_libraries(nms PRIVATE CUDA::cudart_static)
else()
  target_sources(nms PRIVATE ${EXPORTED}/warpfit_nms.c)
endif()
