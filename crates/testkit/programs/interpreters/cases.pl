# Usage: perl cases.pl CASE... Each case is a sub here, and crates/cli/tests/cli/interpreters/ says what it must show.
## no critic (ProhibitStringyEval, RequireFilenameMatchesPackage)
use strict;
use warnings;
use utf8;
use Config;
use List::Util qw(first);
use Sub::Util qw(set_subname);

sub work {
    my ($rounds) = @_;
    my $x = 1;
    for (1 .. $rounds) {
        if ($x) {
            # The optimiser nulls this statement's COP, so Perl itself puts it on the line of the `if`.
            $x = (($x * 33 + 12345) ^ ($x >> 7) ^ ($x * $x % 1021)) & 0xFFFFFF | 1;    # hottest
        }
    }
    return $x;
}

package Shape {
    use overload '+' => \&add;
    sub area      { return main::work(2000) }
    sub add       { return main::work(2000) }
    sub TIESCALAR { return bless {}, shift }
    sub FETCH     { return main::work(2000) }
}

package Guard {
    sub DESTROY { return main::work(2000) }
}

sub failing  { die work(2000), "\n" }
sub matching { return work(500) == 0 }
sub jumping  { goto &landing }
sub landing  { return work(2000) }

sub by_method    { return Shape->area }
sub by_exception { return eval { failing() } }
sub by_callback  { return first { matching() } 1 .. 4 }
sub by_goto      { return jumping() }

sub repeat {
    my ($function, $count) = @_;
    $function->() for 1 .. $count;
    return;
}

sub split_time {
    require Time::HiRes;
    my $now = sub { Time::HiRes::clock_gettime(Time::HiRes::CLOCK_THREAD_CPUTIME_ID()) };
    for ([by_method => 2000], [by_exception => 1600], [by_callback => 1300], [by_goto => 1300]) {
        my ($name, $count) = @$_;
        my $began = $now->();
        repeat(main->can($name), $count);
        printf "truth %s %d\n", $name, 1e9 * ($now->() - $began);
    }
    return;
}

# Each sub is made, run and freed, so that the next takes its addresses.
sub freed {
    for my $number (100 .. 399) {
        my $line = 2 + $number % 7;
        eval qq{#line $line "made_$number.pl"\nsub made_$number { work(6000) } 1} or die $@;
        main->can("made_$number")->();
        delete $main::{"made_$number"};
    }
    kill KILL => $$;
    return;
}

sub east { return work(100_000) }
sub west { return work(100_000) }

# Each closure takes the addresses of the last, and differs from it only in its name.
sub renamed {
    for my $side (qw(east west) x 6) {
        my $callee = main->can($side);
        set_subname("renamed_$side", sub { $callee->() })->();
    }
    return;
}

# Each thread begins as a copy of the same interpreter, and may take the addresses of the last.
sub compiled_in_threads {
    return if !$Config{useithreads};
    require threads;
    for my $side (qw(east west) x 6) {
        my $source = sprintf 'sub threaded_%s { %s() } threaded_%s()', ($side) x 3;
        threads->create(sub { eval $source or die $@ })->join;
    }
    return;
}

sub allocate {
    my ($bytes) = @_;
    my $text = 'x' x $bytes;
    return \$text;
}

sub allocating {
    allocate(1 << 20) for 1 .. 200;
    return;
}

sub in_thread {
    for (1 .. 20) {
        by_callback();
        by_exception();
        eval 'sub { work(100) }->()' or die $@;
    }
    return;
}

sub stress {
    require Data::Dumper;
    require File::Temp;
    require Getopt::Long;
    require Pod::Man;
    require threads if $Config{useithreads};
    for (1 .. 3) {
        my $child = fork // die $!;
        if (!$child) {
            in_thread();
            exit;
        }
        waitpid $child, 0;
        die "the child failed\n" if $?;
        my @threads = $Config{useithreads} ? map { threads->create(\&in_thread) } 1 .. 2 : ();
        my @garbage = map { { items => [$_] } } 1 .. 20_000;
        $_->join for @threads;
    }
    # These are destroyed when the interpreter shuts down.
    our @guards = map { bless [], 'Guard' } 1 .. 50;
    print "ok\n";
    return;
}

sub comparing  { return work(2000) }
sub in_pattern { return work(2000) }
sub handler    { return work(2000) }
sub in_begin   { return work(2000) }

sub entering {
    my sub lexical { return work(2000) }
    tie my $tied, 'Shape';
    my $shape = bless {}, 'Shape';
    my $latin1 = set_subname('Shape::größe', sub { work(2000) });
    local $SIG{USR1} = \&handler;

    my @results = sort { comparing() } 1, 2;
    @results = ($tied, $shape + 1, $latin1->(), lexical(), 'a' =~ /a(?{ in_pattern() })/);
    kill USR1 => $$;
    eval 'BEGIN { in_begin() } 1' or die $@;
    return eval { first { my $guard = bless [], 'Guard'; die "unwinding\n" } 1 };
}

sub through_c { return repeat(\&entering, 250) }

sub branches {
    my $round = 0;
    if (!$round) {
        work(2000);    # nested
    }
    if ($round) {
        $round++;
    }
    elsif (work(2000)) {    # alternative
        $round++;
    }
    while (work(1000) && $round < 2) {    # condition
        $round++;
        $round++;
    }
    return;
}

sub lines { return repeat(\&branches, 300) }

main->can($_ eq 'split' ? 'split_time' : $_)->() for @ARGV;
