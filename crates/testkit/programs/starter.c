// Preloaded or linked in, it makes a program profile itself with the library, at the rate in RATE.
#include "library.h"

static tickscope_session session;
static pid_t owner;

static void stop(void) {
  tickscope_profile profile;
  if (getpid() != owner) return;
  TRY(tickscope_session_stop(session, &profile)), TRY(tickscope_profile_save(profile, "tickscope.tks"));
}

__attribute__((constructor)) static void start(void) {
  tickscope_options options = {.size = sizeof options, .rate = atoi(getenv("RATE")), .flags = TICKSCOPE_OPTION_USE_ENVIRONMENT};
#ifndef _WIN32
  unsetenv("LD_PRELOAD");
#endif
  owner = getpid();
  TRY(tickscope_session_start(&options, &session));
  tickscope_register_thread(), atexit(stop);
}
