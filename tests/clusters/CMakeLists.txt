vramtrace_test(clusters_test SOURCES clusters_test.cpp LIBRARIES trace_builder DEPENDS product
               LONG *Accelerate*)

add_executable(write_ranks write_ranks.cpp)
target_link_libraries(write_ranks PRIVATE trace_builder)
