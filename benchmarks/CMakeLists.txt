find_package(CLI11 2.1 REQUIRED)

add_executable(ferry-bench main.cpp workloads.cpp)
target_link_libraries(ferry-bench PRIVATE ferry::models CLI11::CLI11)
ferry_warnings(ferry-bench)

if(FERRY_HAS_CUDA)
  add_executable(ferry-cudnn-probe cudnn_probe.cpp)
  target_link_libraries(ferry-cudnn-probe PRIVATE ferry_cuda_host CLI11::CLI11 CUDA::cudart_static
                                                  ${CUBLAS_LIBRARY} ${CUDNN_LIBRARY})
  ferry_warnings(ferry-cudnn-probe)
endif()
