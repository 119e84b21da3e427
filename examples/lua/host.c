// A C program that embeds Lua 5.4, and shows Lua's functions in its profile. usage: host SCRIPT [RECORDING]
//
//   cc -O2 -g host.c -o host $(pkg-config --cflags --libs lua5.4) -I../../crates/capi/include -L../../target/release -ltickscope
//
// Lua's hooks push and pop the shadow stack. It does not follow coroutines: give each a tickscope_shadow_stack for that.
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <tickscope.h>

#define TRY(call) \
  if ((call) != TICKSCOPE_OK) fprintf(stderr, "host: %s\n", tickscope_last_error()), exit(1)

// The C function that last called into Lua. Lua's frames are shown as its callees.
static const void *entry;
static char names_key, depths_key;

// Each Lua function is named once, and then found in a table whose keys are weak.
static tickscope_function function_of(lua_State *lua, lua_Debug *call) {
  lua_rawgetp(lua, LUA_REGISTRYINDEX, &names_key);
  lua_getinfo(lua, "f", call);
  lua_rawget(lua, -2);
  tickscope_function function = lua_tointeger(lua, -1);
  if (!function) {
    lua_getinfo(lua, "nSf", call);
    char anonymous[32];
    snprintf(anonymous, sizeof anonymous, "function at line %d", call->linedefined);
    const char *name = call->name ? call->name : call->linedefined ? anonymous : "main chunk";
    TRY(tickscope_function_new(name, call->short_src, call->linedefined, &function));
    lua_pushinteger(lua, function);
    lua_rawset(lua, -4);
  }
  lua_pop(lua, 2);
  return function;
}

static void on_call_or_return(lua_State *lua, lua_Debug *call) {
  lua_getinfo(lua, "S", call);
  // A C function is in the native stack already. It notes the depth, because an error that it catches skips returns.
  if (call->what[0] == 'C') {
    lua_rawgetp(lua, LUA_REGISTRYINDEX, &depths_key);
    if (call->event == LUA_HOOKRET) {
      lua_rawgetp(lua, -1, call->i_ci);
      tickscope_shadow_stack_truncate(lua_tointeger(lua, -1));
      lua_pop(lua, 1);
    } else {
      lua_pushinteger(lua, tickscope_shadow_stack_depth());
      lua_rawsetp(lua, -2, call->i_ci);
    }
    lua_pop(lua, 1);
    return;
  }
  if (call->event != LUA_HOOKCALL) tickscope_shadow_stack_pop();
  if (call->event != LUA_HOOKRET) tickscope_shadow_stack_push(function_of(lua, call), entry);
}

// each(function, times): a C callback that calls back into Lua.
static int host_each(lua_State *lua) {
  lua_Integer times = luaL_checkinteger(lua, 2);
  const void *outer = entry;
  entry = TICKSCOPE_HERE;
  int status = LUA_OK;
  while (times-- > 0 && status == LUA_OK) {
    lua_pushvalue(lua, 1);
    status = lua_pcall(lua, 0, 0, 0);
  }
  entry = outer;
  return status == LUA_OK ? 0 : lua_error(lua);
}

static void watch(lua_State *lua) {
  lua_newtable(lua);
  lua_rawsetp(lua, LUA_REGISTRYINDEX, &depths_key);
  lua_newtable(lua);
  lua_newtable(lua);
  lua_pushstring(lua, "k");
  lua_setfield(lua, -2, "__mode");
  lua_setmetatable(lua, -2);
  lua_rawsetp(lua, LUA_REGISTRYINDEX, &names_key);
  lua_sethook(lua, on_call_or_return, LUA_MASKCALL | LUA_MASKRET, 0);
}

static __attribute__((noinline)) int run_script(const char *path) {
  lua_State *lua = luaL_newstate();
  luaL_openlibs(lua);
  lua_register(lua, "each", host_each);
  watch(lua);
  entry = TICKSCOPE_HERE;
  int failed = luaL_dofile(lua, path);
  if (failed) fprintf(stderr, "host: %s\n", lua_tostring(lua, -1));
  tickscope_shadow_stack_truncate(0);
  lua_close(lua);
  return failed;
}

int main(int count, char **words) {
  if (count < 2) return fputs("usage: host SCRIPT [RECORDING]\n", stderr), 2;
  tickscope_session session;
  TRY(count > 2 ? tickscope_session_start(NULL, &session) : tickscope_session_start_from_env(&session));

  tickscope_isolate isolate;
  TRY(tickscope_isolate_new("lua", &isolate));
  TRY(tickscope_isolate_enter(isolate));
  int failed = run_script(words[1]);
  TRY(tickscope_isolate_leave(isolate));
  TRY(tickscope_isolate_shutdown(isolate));

  if (count > 2) {
    tickscope_profile profile;
    TRY(tickscope_session_stop(session, &profile));
    TRY(tickscope_profile_save(profile, words[2]));
    TRY(tickscope_profile_free(profile));
  } else if (session.id) {
    TRY(tickscope_session_stop(session, NULL));
  }
  return failed;
}
