<?php
// Spends its time in outer > middle > inner. Usage: php chain.php SECONDS

function inner($rounds, $x)
{
    for ($i = 0; $i < $rounds; $i++) {
        $x = (($x * 33 + 12345) ^ ($x >> 7)) & 0xFFFFFF;
    }
    return $x;
}

function middle($rounds, $x)
{
    return inner($rounds, $x) + 1;
}

function outer($rounds, $x)
{
    for ($i = 0; $i < 20; $i++) {
        $x = middle($rounds, $x);
    }
    return $x;
}

$x = 1;
$end = microtime(true) + (float) $argv[1];
while (microtime(true) < $end) {
    $x = outer(10000, $x);
}
