// vramtrace doctor
#pragma once

namespace vramtrace {

struct DoctorOptions {};

// Returns 0 whatever it finds: saying what cannot be seen is its work.
int doctor_command(const DoctorOptions& options);

}  // namespace vramtrace
