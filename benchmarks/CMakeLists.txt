find_package(CLI11 2.1 REQUIRED)

add_executable(ferry-bench main.cpp workloads.cpp)
target_link_libraries(ferry-bench PRIVATE ferry::models CLI11::CLI11)
ferry_warnings(ferry-bench)
# They time nothing of their own, and optimizing CLI11 takes long.
ferry_source_flags(-O1 main.cpp cudnn_probe.cpp)

find_package(benchmark 1.6 QUIET)
if(benchmark_FOUND)
  find_package(Eigen3 3.4 REQUIRED NO_MODULE)
  add_executable(ferry-cases cases.cpp peak.cpp)
  target_link_libraries(ferry-cases PRIVATE ferry::models benchmark::benchmark CLI11::CLI11 Eigen3::Eigen)
  # The limit is this machine's, whatever ferry was built for.
  ferry_source_flags("${ferry_packet_flags};-march=native" peak.cpp)
  ferry_warnings(ferry-cases)
endif()

if(FERRY_HAS_CUDA)
  add_executable(ferry-cudnn-probe cudnn_probe.cpp)
  target_link_libraries(ferry-cudnn-probe PRIVATE ferry_cuda_host CLI11::CLI11 CUDA::cudart_static
                                                  ${CUBLAS_LIBRARY} ${CUDNN_LIBRARY})
  ferry_warnings(ferry-cudnn-probe)
endif()
