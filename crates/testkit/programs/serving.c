// Serves, mounts and pushes its own profiles. usage: serving PYROSCOPE_URL. It goes on when its input ends.
#include "library.h"
#include <sys/socket.h>

BURNER(served)

static void save(void *file, const tickscope_response *response) {
  CHECK(!strcmp(response->headers[0].key, "Content-Type"));
  fprintf(file, "%u %.*s", response->status, (int)response->body_length, response->body);
}

int main(int count, char **words) {
  CHECK(count == 2);
  tickscope_session session;
  tickscope_server server;
  tickscope_pusher pusher;
  tickscope_push_counts counts = {.size = sizeof counts};
  const char *url, *hosts[] = {"app.test"};
  TRY(tickscope_session_start(NULL, &session));
  tickscope_listen_options listen = {.size = sizeof listen, .address = "0.0.0.0:0", .hosts = hosts, .host_count = 1, .flags = TICKSCOPE_LISTEN_NO_TOKEN};
  CHECK(tickscope_session_listen(session, &listen, &server) == TICKSCOPE_INVALID_ARGUMENT);
  listen.address = NULL, listen.flags = 0;
  TRY(tickscope_session_listen(session, &listen, &server));
  TRY(tickscope_session_allow_source(session, ".", NULL));
  tickscope_push_options push = {.size = sizeof push, .url = words[1], .service = "c", .user = "me"};
  CHECK(tickscope_session_push(session, &push, &pusher) == TICKSCOPE_INVALID_ARGUMENT);
  push.password = "secret", push.labels = &(tickscope_label){"zone", "a"}, push.label_count = 1;
  TRY(tickscope_session_push(session, &push, &pusher));
  served(300);

  // The child has none of the threads, and must neither wait for them nor stop them.
  int status;
  if (!fork()) {
    for (int descriptor = 3, listens; descriptor < 100; descriptor++)
      CHECK(getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) || !listens);
    TRY(tickscope_server_stop(server));
    TRY(tickscope_pusher_stop(pusher, NULL));
    _exit(tickscope_session_respond(session, "GET", "/isolates", save, stdout) != TICKSCOPE_FORKED);
  }
  CHECK(wait(&status) > 0 && status == 0);

  TRY(tickscope_server_url(server, &url));
  puts(url), fflush(stdout), getchar();
  TRY(tickscope_session_respond(session, "GET", "/isolates/nobody/profile", save, stdout));
  TRY(tickscope_pusher_counts(pusher, &counts));
  TRY(tickscope_pusher_stop(pusher, &counts));
  truth("sent", counts.sent), truth("dropped", counts.dropped);
  TRY(tickscope_server_stop(server));
  CHECK(tickscope_server_url(server, &url) == TICKSCOPE_STALE_HANDLE);
  TRY(tickscope_session_stop(session, NULL));
}
