ferry_test(nn ALSO_CUDA SOURCES layers_test.cpp pytorch_test.cpp training_test.cpp LIBRARIES ferry::ferry)
