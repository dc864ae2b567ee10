ferry_test(nn ALSO_CUDA SOURCES layers_test.cpp pytorch_test.cpp training_test.cpp LIBRARIES ferry::ferry)
target_compile_definitions(
  test-nn PRIVATE FERRY_PYTORCH_RESULTS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.safetensors")
