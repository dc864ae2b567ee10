find_package(Iconv REQUIRED)

# Links a library that has no CMake package. Once installed, ferry asks for it by name alone, so that
# the package works on another machine, and in a static link.
function(ferry_link_by_name target name header)
  find_library(FERRY_${name}_LIBRARY ${name} REQUIRED)
  find_path(FERRY_${name}_INCLUDE_DIR ${header} REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${FERRY_${name}_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${FERRY_${name}_LIBRARY}>
                                          $<INSTALL_INTERFACE:${name}>)
endfunction()

# What only training needs. The rest is a library of its own, which needs no SentencePiece.
set(training demo device_check learn_subwords plot presets recipe run_folder shared_work task
             trainer)
list(TRANSFORM training REPLACE "(.+)" "${CMAKE_CURRENT_SOURCE_DIR}/\\1.cpp")
file(GLOB inference CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM inference ${training})

ferry_library(ferry_inference inference ${inference})
target_link_libraries(ferry_inference PUBLIC ferry::ferry PRIVATE $<BUILD_INTERFACE:Iconv::Iconv>)
ferry_link_by_name(ferry_inference utf8proc utf8proc.h)

ferry_library(ferry_models models ${training})
target_link_libraries(ferry_models PUBLIC ferry::inference)
ferry_link_by_name(ferry_models sentencepiece_train sentencepiece_trainer.h)
ferry_link_by_name(ferry_models sentencepiece sentencepiece_processor.h)

foreach(target ferry_inference ferry_models)
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  if(NOT FERRY_INSTALL)  # a project that links only the framework does not wait for these
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
ferry_cold(model.cpp outline.cpp plot.cpp run_folder.cpp vocabulary.cpp)
ferry_fuzzed(merges.cpp model.cpp outline.cpp pair_files.cpp subwords.cpp text.cpp trainer.cpp)
