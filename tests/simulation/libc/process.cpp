// What a process learns about itself, its random bytes, and its log.
#include <unistd.h>

#include "core/log.h"
#include "tests/simulation/libc/stand_in.h"
#include "tests/simulation/machine/next_symbol.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {

extern "C" {

pid_t simulated_getpid() {
  return is_simulating() ? this_process().id : REAL(getpid)();
}

pid_t simulated_getpgrp() {
  return is_simulating() ? this_process().id : REAL(getpgrp)();
}

// Each process leads a session of its own.
pid_t simulated_getsid(pid_t process) {
  if (!is_simulating()) {
    return REAL(getsid)(process);
  }
  return process == 0 ? this_process().id : process;
}

uid_t simulated_geteuid() {
  return is_simulating() ? kUserId : REAL(geteuid)();
}

gid_t simulated_getegid() {
  return is_simulating() ? kGroupId : REAL(getegid)();
}

int simulated_gethostname(char* name, size_t room) {
  if (!is_simulating()) {
    return REAL(gethostname)(name, room);
  }
  name[this_process().host->name.copy(name, room - 1)] = '\0';
  return 0;
}

// For libsodium, from which StokeFS takes all its ids and keys.
void simulated_randombytes(uint8_t* bytes, size_t size) {
  fill_with_any({bytes, size});
}

// The linker sends calls of log::write here.
void simulated_log(log::Level /*level*/, std::string_view line) {
  note("log: {}", line);
}

}  // extern "C"

STAND_IN(getpid, simulated_getpid);
STAND_IN(getpgrp, simulated_getpgrp);
STAND_IN(getsid, simulated_getsid);
STAND_IN(geteuid, simulated_geteuid);
STAND_IN(getegid, simulated_getegid);
STAND_IN(gethostname, simulated_gethostname);
STAND_IN(randombytes_buf, simulated_randombytes);
STAND_IN(__wrap__ZN7stokefs3log5writeENS0_5LevelESt17basic_string_viewIcSt11char_traitsIcEE,
         simulated_log);

}  // namespace stokefs::simulation
