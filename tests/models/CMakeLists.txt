find_package(Threads REQUIRED)

ferry_test(models ALSO_CUDA
                  SOURCES decoding_test.cpp limits_test.cpp model_test.cpp recipes_test.cpp
                          subwords_test.cpp text_test.cpp training_test.cpp
                  LIBRARIES ferry::models Threads::Threads)
set_tests_properties(models PROPERTIES COST 100)  # the longest starts first
ferry_link_by_name(test-models sentencepiece sentencepiece_processor.h)
