find_program(VRAMTRACE_PYTHON python3 HINTS /usr/bin REQUIRED)

vramtrace_test(doctor_test SOURCES doctor_test.cpp DEPENDS product)
target_compile_definitions(doctor_test PRIVATE PYTHON="${VRAMTRACE_PYTHON}")
