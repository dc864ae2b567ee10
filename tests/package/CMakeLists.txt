# A project of its own that uses ferry as users do. tests/package/check builds it outside the checkout.
cmake_minimum_required(VERSION 4.4)
project(consumer CXX)

# Settings that must neither reach ferry nor break it.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-ffast-math)

if(FERRY_URL)
  include(FetchContent)
  FetchContent_Declare(ferry GIT_REPOSITORY ${FERRY_URL} GIT_TAG ${FERRY_TAG})
  FetchContent_MakeAvailable(ferry)
else()
  find_package(ferry 0.2 REQUIRED)
endif()

add_executable(learner learner.cpp)
target_link_libraries(learner PRIVATE ferry::ferry)

add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE ferry::models)

add_executable(static-translator EXCLUDE_FROM_ALL translator.cpp)
target_link_libraries(static-translator PRIVATE ferry::inference)
target_link_options(static-translator PRIVATE -static -s LINKER:--gc-sections,--fatal-warnings)
