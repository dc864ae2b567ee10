find_package(doctest 2.4 REQUIRED)
find_package(Threads REQUIRED)

add_library(ferry_test_main OBJECT main.cpp)
target_link_libraries(ferry_test_main PUBLIC doctest::doctest)
target_include_directories(ferry_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(ferry_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                  DOCTEST_CONFIG_USE_STD_HEADERS
                                                  FERRY_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}")
# The time goes to compiling the tests, not to running them.
target_compile_options(ferry_test_main PUBLIC -O0)
# For the __COUNTER__ in doctest's macros.
target_compile_options(ferry_test_main PUBLIC $<$<CXX_COMPILER_ID:Clang>:-Wno-c2y-extensions>)

add_test(NAME layers COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)

# ferry_test(NAME SOURCES ... LIBRARIES ...) builds the program test-NAME, which CTest runs as NAME.
# With ALSO_CUDA it runs twice more with CUDA as the only device: as gpu.NAME, which is skipped
# without a GPU, and as emulated.NAME, on cuda/emulation. With CUDA_ONLY, those are the only runs.
function(ferry_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ALSO_CUDA;CUDA_ONLY" "" "SOURCES;LIBRARIES")
  add_executable(test-${name} ${arg_SOURCES})
  target_link_libraries(test-${name} PRIVATE ferry_test_main ${arg_LIBRARIES})
  ferry_warnings(test-${name})
  if(NOT arg_CUDA_ONLY)
    if(FERRY_SANITIZE)
      set(selection --test-suite-exclude=long)
    endif()
    add_test(NAME ${name} COMMAND test-${name} ${selection})
    # In a build with a sanitizer, its allocator must fail and reuse memory as the system's does.
    set(allocator allocator_may_return_null=1)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
                         "ASAN_OPTIONS=${allocator}:quarantine_size_mb=1;TSAN_OPTIONS=${allocator}")
  endif()
  if(FERRY_HAS_CUDA AND (arg_ALSO_CUDA OR arg_CUDA_ONLY))
    add_test(NAME gpu.${name}
             COMMAND ${PROJECT_SOURCE_DIR}/tests/cuda/if-gpu $<TARGET_FILE:test-${name}>)
    set_tests_properties(gpu.${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT FERRY_TEST_DEVICE=cuda)
    add_test(NAME emulated.${name} COMMAND test-${name})
    set_tests_properties(
      emulated.${name} PROPERTIES
      ENVIRONMENT "FERRY_TEST_DEVICE=cuda;FERRY_CUDA_PLUGIN=$<TARGET_FILE:ferry_emulated_cuda>")
  endif()
endfunction()

if(FERRY_HAS_CUDA)
  add_subdirectory(cuda)
endif()
foreach(layer autograd core backends ops nn)
  add_subdirectory(${layer})
endforeach()
if(FERRY_MODELS)
  add_subdirectory(distributed)
  add_subdirectory(models)
  add_subdirectory(fuzz)
  add_subdirectory(docs)
  # Known to the linter; package/check builds them.
  add_library(test-consumer OBJECT EXCLUDE_FROM_ALL package/learner.cpp package/trainer.cpp
                                                    package/translator.cpp)
  target_link_libraries(test-consumer PRIVATE ferry::models)
endif()
if(TARGET ferry_cli AND TARGET ferry-bench)
  add_subdirectory(cli)
endif()

if(TARGET ferry_cli AND TARGET ferry-cudnn-probe)
  # What scripts/gpu-check builds, and packs.
  set(programs ferry_cuda ferry_cli ferry-bench ferry-cudnn-probe test-cuda test-backends test-ops
               test-nn test-core test-models)
  add_custom_target(gpu-check-programs DEPENDS ${programs})
  list(TRANSFORM programs REPLACE "(.+)" "$<TARGET_FILE:\\1>\n")
  list(JOIN programs "" lines)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/gpu-check-$<CONFIG>.txt CONTENT "${lines}")
endif()
