# outer calls middle, which calls inner. Usage: perl chain.pl SECONDS
use strict;
use warnings;

sub inner {
    my ($rounds, $x) = @_;
    $x = (($x * 33 + 12345) ^ ($x >> 7)) & 0xFFFFFF for 1 .. $rounds;
    return $x;
}

sub middle {
    my ($rounds, $x) = @_;
    return inner($rounds, $x) + 1;
}

sub outer {
    my ($rounds, $x) = @_;
    $x = middle($rounds, $x) for 1 .. 20;
    return $x;
}

my $x = 1;
$x = outer(10_000, $x) while (times)[0] < $ARGV[0];
print "done\n";
