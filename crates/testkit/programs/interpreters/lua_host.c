// A program that embeds any Lua from 5.1 on, or LuaJIT, and gives its script a table `host`. usage: host SCRIPT [ARGS...]
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Keeps a function's frame, and its name.
#define KEPT __attribute__((noinline))

static int argument_count;
static char **arguments;

static lua_State *new_state(void);

static void check(lua_State *lua, int status) {
  if (status != 0) {
    fprintf(stderr, "host: %s\n", lua_tostring(lua, -1));
    exit(1);
  }
}

// host.call_back(f, ...) calls f.
KEPT int host_call_back(lua_State *lua) {
  lua_call(lua, lua_gettop(lua) - 1, 0);
  return 0;
}

// host.call_aside(f) calls f on a new Lua thread, with no protection and no resume.
KEPT int host_call_aside(lua_State *lua) {
  lua_State *aside = lua_newthread(lua);
  lua_pushvalue(lua, 1);
  lua_xmove(lua, aside, 1);
  lua_call(aside, 0, 0);
  return 0;
}

// host.call_on_main(f) calls f on the main Lua thread, from a coroutine.
KEPT int host_call_on_main(lua_State *lua) {
  lua_State *main_thread = lua_touserdata(lua, lua_upvalueindex(1));
  lua_xmove(lua, main_thread, 1);
  check(main_thread, lua_pcall(main_thread, 0, 0, 0));
  return 0;
}

// Runs the script in a state of its own, in which the global `role` has this value.
KEPT void *host_run_script(void *role) {
  lua_State *lua = new_state();
  lua_pushstring(lua, role);
  lua_setglobal(lua, "role");
  check(lua, luaL_loadfile(lua, arguments[1]));
  if (role && strcmp(role, "unprotected") == 0) {
    lua_call(lua, 0, 0);
  } else {
    check(lua, lua_pcall(lua, 0, 0, 0));
  }
  lua_close(lua);
  return NULL;
}

// host.run(role) runs the script again on this thread.
KEPT int host_run(lua_State *lua) {
  host_run_script((void *)luaL_checkstring(lua, 1));
  return 0;
}

// Runs no Lua, but its frame is full of pointers to a state that another thread is running.
KEPT void *host_bystander(void *lua) {
  void *volatile copies[32];
  for (unsigned i = 0; i < 100000000; i++) copies[i % 32] = lua;
  return copies[0];
}

// host.in_threads(role...) runs the script once for each role, each in a new thread, and waits for them.
static int host_in_threads(lua_State *lua) {
  pthread_t threads[8];
  int count = lua_gettop(lua);
  luaL_argcheck(lua, count <= 8, count, "too many threads");
  for (int i = 0; i < count; i++) {
    const char *role = luaL_checkstring(lua, i + 1);
    int is_bystander = strcmp(role, "bystander") == 0;
    void *argument = is_bystander ? (void *)lua : (void *)role;
    if (pthread_create(&threads[i], NULL, is_bystander ? host_bystander : host_run_script, argument)) abort();
  }
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  return 0;
}

// host.in_child(f) forks, calls f in the child, and waits for it.
static int host_in_child(lua_State *lua) {
  pid_t child = fork();
  if (child == 0) _exit(lua_pcall(lua, 0, 0, 0));
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0 ? 0 : luaL_error(lua, "the child failed");
}

static lua_State *new_state(void) {
  static const luaL_Reg functions[] = {
      {"call_back", host_call_back}, {"call_aside", host_call_aside}, {"call_on_main", host_call_on_main},
      {"run", host_run},             {"in_threads", host_in_threads}, {"in_child", host_in_child},
  };
  lua_State *lua = luaL_newstate();
  luaL_openlibs(lua);
  lua_newtable(lua);
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    lua_pushlightuserdata(lua, lua);
    lua_pushcclosure(lua, functions[i].func, 1);
    lua_setfield(lua, -2, functions[i].name);
  }
  lua_setglobal(lua, "host");
  lua_newtable(lua);
  for (int i = 1; i < argument_count; i++) {
    lua_pushstring(lua, arguments[i]);
    lua_rawseti(lua, -2, i - 1);
  }
  lua_setglobal(lua, "arg");
  return lua;
}

int main(int count, char **values) {
  if (count < 2) return 2;
  argument_count = count;
  arguments = values;
  host_run_script(NULL);
  return 0;
}
