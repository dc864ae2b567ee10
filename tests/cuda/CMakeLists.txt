ferry_module(ferry_emulated_cuda emulation/blas.cpp emulation/plugin.cpp emulation/rnn.cpp
                                 emulation/runtime.cpp)
target_link_libraries(ferry_emulated_cuda PRIVATE ferry_cuda_host ferry::ferry ${CUDNN_LIBRARY})
target_compile_options(ferry_emulated_cuda PRIVATE -O1)
ferry_warnings(ferry_emulated_cuda)

# The real cuDNN checks descriptors without a GPU.
ferry_test(cudnn-descriptors SOURCES descriptors_test.cpp
           LIBRARIES ferry_cuda_host ferry::ferry CUDA::cudart_static ${CUBLAS_LIBRARY}
                     ${CUDNN_LIBRARY})

ferry_test(cuda CUDA_ONLY SOURCES backend_test.cpp LIBRARIES ferry::ferry Threads::Threads)
# It asks for all of the GPU's memory.
set_tests_properties(gpu.cuda PROPERTIES RUN_SERIAL ON)
