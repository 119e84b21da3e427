// The native methods of cases.java. As a library, Java loads it. As a program, it embeds a JVM, and calls them there.
// usage: host LIBJVM

#include <dlfcn.h>
#include <jni.h>
#include <pthread.h>
#include <stddef.h>

static JavaVM *vm;
static jclass cases;
static jmethodID called_back;

static void call(JNIEnv *env, const char *name) {
    (*env)->CallStaticVoidMethod(env, cases, (*env)->GetStaticMethodID(env, cases, name, "()V"));
}

static void host_call_back(JNIEnv *env, jclass class) {
    (*env)->CallStaticVoidMethod(env, class, called_back);
}

static jint host_work(JNIEnv *env, jclass class, jint start) {
    (void)env, (void)class;
    volatile unsigned x = start;
    for (int i = 0; i < 2000; i++) x = x * x + 7;
    return x;
}

static void *host_thread(void *unused) {
    JNIEnv *env;
    (*vm)->AttachCurrentThread(vm, (void **)&env, NULL);
    call(env, "attached");
    (*vm)->DetachCurrentThread(vm);
    return unused;
}

static void host_start_thread(JNIEnv *env, jclass class) {
    (void)env, (void)class;
    pthread_t thread;
    pthread_create(&thread, NULL, host_thread, NULL);
    pthread_join(thread, NULL);
}

jint JNI_OnLoad(JavaVM *loader, void *unused) {
    (void)unused;
    JNINativeMethod methods[] = {
        {"callBack", "()V", host_call_back},
        {"callFromNewThread", "()V", host_start_thread},
        {"workInC", "(I)I", host_work},
    };
    JNIEnv *env;
    vm = loader;
    (*vm)->GetEnv(vm, (void **)&env, JNI_VERSION_1_8);
    cases = (*env)->NewGlobalRef(env, (*env)->FindClass(env, "Cases"));
    called_back = (*env)->GetStaticMethodID(env, cases, "calledBack", "()V");
    (*env)->RegisterNatives(env, cases, methods, 3);
    return JNI_VERSION_1_8;
}

int main(int count, char **words) {
    void *library = count == 2 ? dlopen(words[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library) return 1;
    jint (*create)(JavaVM **, JNIEnv **, JavaVMInitArgs *) = dlsym(library, "JNI_CreateJavaVM");
    JavaVMOption options[] = {{"-Djava.class.path=.", NULL}, {"-XX:+UnlockDiagnosticVMOptions", NULL}};
    JavaVMInitArgs arguments = {JNI_VERSION_1_8, 2, options, JNI_FALSE};
    JavaVM *created;
    JNIEnv *env;
    if (create(&created, &env, &arguments) != JNI_OK) return 1;
    JNI_OnLoad(created, NULL);
    call(env, "flag");
    call(env, "throughC");
    return (*env)->ExceptionCheck(env);
}
