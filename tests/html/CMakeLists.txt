add_library(html_support STATIC browser.cpp jobs.cpp)
target_compile_options(html_support PRIVATE -O0)
target_link_libraries(html_support PUBLIC test_support trace_builder GTest::gtest)

vramtrace_test(html_test SOURCES page_test.cpp timeline_test.cpp LIBRARIES html_support
               DEPENDS product)
vramtrace_test(html_long_test SOURCES large_test.cpp LIBRARIES html_support
               DEPENDS product long_run LABELS long)
