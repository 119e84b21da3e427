// Calls the `run` of a library that is linked in.
void run(void);

int main(void) { run(); }
