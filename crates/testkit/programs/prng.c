// The one function of bcryptprimitives.dll that Rust's standard library imports. Wine 8 lacks it.
#include <windows.h>

BOOLEAN WINAPI SystemFunction036(void *bytes, ULONG length);

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T length) { return SystemFunction036(bytes, length); }
