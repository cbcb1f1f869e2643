# tests/gpu links these objects too.
add_library(sample_checks OBJECT hardware.cpp sample.cpp samples_test.cpp)
target_compile_options(sample_checks PRIVATE -O0)
target_link_libraries(sample_checks PRIVATE test_support GTest::gmock)
# The sweeps of tests/verdicts run most of the twins and healthy samples too, and more cheaply.
vramtrace_test(samples_test LIBRARIES sample_checks DEPENDS product samples
               LONG "Trainers*:Torch/Broken.HasAQuietTwin*:Torch/Healthy*")

# CTest lists a program's tests again only when it changes, so a new sample must relink it.
file(GLOB_RECURSE samples CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/samples/*.cu ${PROJECT_SOURCE_DIR}/samples/*.py)
file(CONFIGURE OUTPUT samples.txt CONTENT "${samples}")
set_property(TARGET samples_test PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/samples.txt)
