// A 32-bit program that needs no 32-bit libraries. It ends with status 7.
void _start(void) { __asm__ volatile("int $0x80" : : "a"(1), "b"(7)); }
