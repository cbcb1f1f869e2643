# The census knows PyTorch's types by this library's name.
add_library(fake_tensors MODULE fake_tensors.cpp)
set_target_properties(fake_tensors PROPERTIES OUTPUT_NAME torch_python)
target_compile_options(fake_tensors PRIVATE -O0)
target_link_libraries(fake_tensors PRIVATE fake_c10)

add_executable(forbid_reading forbid_reading.cpp)

vramtrace_test(stores_test SOURCES stores_test.cpp LIBRARIES vramtrace_analyzer)
vramtrace_python_tests(keepers_test.py
                       CLASSES KeeperPaths StoringLines KeepersCommand KeepersAreOptional TorchKeepers)
vramtrace_python_tests(keepers_test.py CLASSES KeeperPathsOnEveryPython LABELS long)
vramtrace_python_tests(harm_test.py CLASSES TorchCensusDoesNoHarm)
vramtrace_python_tests(harm_test.py CLASSES TenThousandCensuses LABELS long)
set_tests_properties(TenThousandCensuses PROPERTIES TIMEOUT 3600)
