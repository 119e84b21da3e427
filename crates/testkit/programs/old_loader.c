// Linked into a program with -rdynamic, it has Tickscope do without `_dl_find_object`, as on a glibc before 2.35.
int _dl_find_object(void *address, void *result) { return (void)address, (void)result, -1; }
