//! A small language that shows how a runtime embeds Tickscope.
//!
//! Every value is a 64-bit integer, and a program is a list of `(fn NAME (PARAMETERS) BODY...)`. A function is
//! interpreted at first and compiled when it has been called often, unless it is declared with `cold` in place of `fn`.
//!
//! | Form | Meaning |
//! |---|---|
//! | `(set NAME X)`, `(while TEST BODY...)`, `(if TEST X Y)`, `(+ X Y)`, `-`, `*`, `<` | As usual |
//! | `(NAME X...)` | A call. A function's bare name is its number |
//! | `(burn N)` | Native code that counts to N |
//! | `(each F N X)` | Native code that calls function F with X, N times |
//! | `(forget F)` | Frees F's compiled code, unless that may be running |
//! | `(class NAME FIELDS)` | Beside the functions, a class of objects. Its bare name is its number |
//! | `(push LIST CLASS)`, `(clear LIST)`, `(length LIST)` | Objects live in lists 0 to 7 |
//! | `(collect)`, `(trace CLASS)` | Collects garbage now; has the profiler record every object of a class |

mod code_space;
mod compiler;
mod interpreter;
mod objects;
mod syntax;
mod vm;

pub use vm::Vm;
