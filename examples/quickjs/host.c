// A C program that embeds QuickJS, and shows its functions and collections in the profile. usage: host SCRIPT
//
//   ./build
//   libraries="../../target/quickjs/libquickjs.a ../../target/release/libtickscope.a -pthread -ldl -lm"
//   cc -O2 -g host.c -o host -I../../crates/capi/include -isystem ../../target/quickjs $libraries
//   TICKSCOPE_DIR=profiles ./host chain.js
#include <quickjs.h>
#include <stdio.h>
#include <stdlib.h>
#include <tickscope.h>
#include <time.h>

static JSValue print(JSContext *context, JSValueConst self, int count, JSValueConst *arguments) {
  (void)self, (void)count;
  const char *text = JS_ToCString(context, arguments[0]);
  if (!text) return JS_EXCEPTION;
  puts(text);
  JS_FreeCString(context, text);
  return JS_UNDEFINED;
}

static JSValue cpu_nanoseconds(JSContext *context, JSValueConst self, int count, JSValueConst *arguments) {
  (void)self, (void)count, (void)arguments;
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return JS_NewInt64(context, time.tv_sec * 1000000000LL + time.tv_nsec);
}

int main(int count, char **words) {
  FILE *file = count == 2 ? fopen(words[1], "r") : NULL;
  char *script = NULL;
  ssize_t length = file ? getdelim(&script, &(size_t){0}, '\0', file) : -1;
  if (length < 0) return fputs("usage: host SCRIPT\n", stderr), 2;

  // The session is never stopped: it writes its profile as the program exits.
  tickscope_session session;
  if (tickscope_session_start_from_env(&session) != TICKSCOPE_OK) return fprintf(stderr, "host: %s\n", tickscope_last_error()), 1;

  JSContext *context = JS_NewContext(JS_NewRuntime());
  JSValue global = JS_GetGlobalObject(context);
  JS_SetPropertyStr(context, global, "print", JS_NewCFunction(context, print, "print", 1));
  JS_SetPropertyStr(context, global, "cpuNanoseconds", JS_NewCFunction(context, cpu_nanoseconds, "cpuNanoseconds", 0));
  if (JS_IsException(JS_Eval(context, script, length, words[1], JS_EVAL_TYPE_GLOBAL)))
    return fprintf(stderr, "host: %s\n", JS_ToCString(context, JS_GetException(context))), 1;
}
