find_package(fmt 8 REQUIRED)
find_package(Iconv REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_trainer.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ferry_models ${sources})
add_library(ferry::models ALIAS ferry_models)
target_include_directories(ferry_models SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR}
                                                       ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(ferry_models PUBLIC ferry::ferry
                                   PRIVATE fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json
                                           ${UTF8PROC_LIBRARY} ${SENTENCEPIECE_TRAIN_LIBRARY}
                                           ${SENTENCEPIECE_LIBRARY})
ferry_warnings(ferry_models)
ferry_fuzzed(model.cpp pair_files.cpp subwords.cpp subwords_check.cpp text.cpp trainer.cpp)
