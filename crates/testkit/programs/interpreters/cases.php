<?php
// Usage: php cases.php CASE. Each case is a function here, and crates/cli/tests/cli/interpreters/ says what it must show.

function nothing()
{
}

/** The call saves its opline in the frame, and the arithmetic saves none. */
function work($rounds) // declaration
{
    $x = 1;
    for ($i = 0; $i < $rounds; $i++) {
        nothing();
        $x = (($x * 33 + 12345) ^ ($x >> 7) ^ ($x * $x % 1021) ^ ($x * $i % 509) ^ ($x * 7 % 251)) & 0xFFFFFF; // hottest
    }
    return $x;
}

class Shape
{
    public function area()
    {
        return work(2000);
    }
}

function by_method()
{
    (new Shape())->area();
}

function numbers()
{
    for ($i = 0; $i < 4; $i++) {
        yield work(500);
    }
}

function relay()
{
    yield from numbers();
}

function outer_relay()
{
    yield from relay();
}

function by_generator()
{
    foreach (outer_relay() as $_) {
    }
}

function in_fiber($rounds)
{
    Fiber::suspend(work($rounds));
    work($rounds);
}

// Making a fiber takes time in the kernel, which is sampled only at its tick. So for true times each has much to do.
function by_fiber($rounds = 50000)
{
    $fiber = new Fiber(in_fiber(...));
    $fiber->start($rounds);
    $fiber->resume();
}

function failing()
{
    throw new Exception((string) work(2000));
}

function by_exception()
{
    try {
        failing();
    } catch (Exception) {
    }
}

function by_callback()
{
    array_map(fn ($rounds) => work($rounds), [500, 500, 500, 500]); // closure
}

function repeat($function, $seconds)
{
    $end = microtime(true) + $seconds;
    while (microtime(true) < $end) {
        $function();
    }
}

function cpu_nanoseconds()
{
    $usage = getrusage();
    $seconds = $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'];
    return $seconds * 1_000_000_000 + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) * 1000;
}

function split()
{
    $callers = ['by_method' => 0.34, 'by_generator' => 0.29, 'by_fiber' => 0.24, 'by_exception' => 0.24, 'by_callback' => 0.24];
    foreach ($callers as $function => $seconds) {
        $began = cpu_nanoseconds();
        while (cpu_nanoseconds() - $began < $seconds * 1e9) {
            repeat($function, 0.05);
        }
        echo "truth $function ", cpu_nanoseconds() - $began, "\n";
    }
}

function each_briefly()
{
    foreach (['by_method', 'by_generator', 'by_exception', 'by_callback'] as $function) {
        repeat($function, 0.08);
    }
}

/** Comparing numeric strings saves no opline either, and calls C functions that need every register. */
function compare($left, $right)
{
    for ($i = 0; $i < 1000; $i++) {
        nothing();
        $is_equal = $left == $right; // comparison
    }
}

function comparing()
{
    $digits = str_repeat('1', 400);
    repeat(fn () => compare("0.$digits", "0.{$digits}0"), 0.2);
}

/** Only a closure can be freed before its request ends. The next one takes its addresses. */
function freed_closures()
{
    for ($number = 100; $number < 400; $number++) {
        $padding = str_repeat("\n", $number);
        $closure = eval("{$padding}return function () {\nreturn work(6000);\n};");
        $closure();
        unset($closure);
    }
    posix_kill(posix_getpid(), 9);
}

/** A FastCGI request, which returns when the script has ended. */
function request($socket, $script)
{
    $record = fn ($type, $body) => pack('CCnnxx', 1, $type, 1, strlen($body)) . $body;
    $name = 'SCRIPT_FILENAME';
    $parameter = pack('CN', strlen($name), strlen($script) | 1 << 31) . $name . $script;
    $stream = stream_socket_client("unix://$socket");
    fwrite($stream, $record(1, pack('nx6', 1)) . $record(4, $parameter) . $record(4, '') . $record(5, ''));
    return stream_get_contents($stream);
}

/** Forked workers run scripts of the same shape, so that each one's functions take the addresses of an earlier one's. */
function freed()
{
    $socket = getcwd() . '/socket';
    $command = [dirname(PHP_BINARY) . '/php-cgi', '-n', '-d', 'cgi.force_redirect=0', '-b', $socket];
    $server = proc_open($command, [], $pipes, null, ['PHP_FCGI_CHILDREN' => '2'] + getenv());
    for ($end = time() + 20; !@stream_socket_client("unix://$socket") && time() < $end;) {
        usleep(1000);
    }
    for ($number = 100; $number < 400; $number++) {
        $script = getcwd() . "/made_$number.php";
        $padding = str_repeat("\n", $number % 7);
        $body = 'for ($i = 0, $x = 1; $i < 120000; $i++) $x = ($x * 33 + $i) % 1021;';
        file_put_contents($script, "<?php function made_$number() {\n$padding$body }\nmade_$number();");
        request($socket, $script);
    }
    proc_terminate($server);
    proc_close($server);
}

function allocate()
{
    return str_repeat('x', 1 << 20);
}

function allocating()
{
    for ($i = 0; $i < 200; $i++) {
        allocate();
    }
}

class Cycle
{
    public $next;

    public function __destruct()
    {
        nothing();
    }
}

function churn()
{
    for ($i = 0; $i < 20; $i++) {
        by_generator();
        by_fiber(2000);
        by_exception();
        eval('by_callback();');
        include 'included.php';
    }
}

function stress()
{
    file_put_contents('included.php', '<?php by_method(); return fn () => 1;');
    for ($round = 0; $round < 4; $round++) {
        if (!function_exists('pcntl_fork')) {
            exec('true');
        } elseif (pcntl_fork() === 0) {
            churn();
            exit();
        } else {
            pcntl_wait($status);
        }
        churn();
        for ($i = 0; $i < 20000; $i++) {
            $cycle = new Cycle();
            $cycle->next = $cycle;
        }
        gc_collect_cycles();
    }
    // These are still there when PHP shuts down.
    for ($i = 0; $i < 200; $i++) {
        $GLOBALS['fibers'][] = $fiber = new Fiber(fn () => Fiber::suspend());
        $fiber->start();
    }
    register_shutdown_function(churn(...));
    echo "ok\n";
}

/** PHP frees a callback's variables after it has unlinked the frame, while that frame's `execute_ex` still runs. */
function leave_garbage()
{
    $garbage = array_chunk(range(1, 2000), 1);
    $last = new Slow();
}

class Slow
{
    public function __destruct()
    {
        work(500);
    }
}

function through_c()
{
    repeat(fn () => array_map(leave_garbage(...), [1, 2]), 0.3);
}

foreach (array_slice($argv, 1) as $case) {
    $case();
}
