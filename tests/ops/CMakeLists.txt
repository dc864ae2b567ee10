ferry_test(ops SOURCES gradients_test.cpp values_test.cpp LIBRARIES ferry::ferry)
