//! Profiles wasm that calls the host, which calls back into wasm. It prints folded stacks.

use std::error::Error;

use tickscope::{Format, Profile, Session};
use wasmtime::{Caller, Engine, Func, Instance, Module, Store};

const CHAIN: &str = r#"
(module $chain
  (import "host" "visit" (func $visit (param i32)))
  (func $inner (export "inner") (param $rounds i32) (result i32) (local $x i32)
    (loop $again
      (local.set $x (i32.add (i32.mul (local.get $x) (i32.const 31)) (local.get $rounds)))
      (br_if $again (local.tee $rounds (i32.sub (local.get $rounds) (i32.const 1)))))
    (local.get $x))
  (func $middle (param $rounds i32) (result i32)
    (call $visit (local.get $rounds))
    (call $inner (i32.mul (local.get $rounds) (i32.const 3))))
  (func $outer (export "outer") (param $rounds i32) (result i32)
    (i32.add (call $middle (local.get $rounds)) (i32.const 1))))"#;

#[inline(never)]
fn visit(mut caller: Caller<'_, ()>, rounds: i32) -> wasmtime::Result<()> {
    let inner =
        caller.get_export("inner").and_then(|export| export.into_func()).expect("the module exports it");
    inner.typed::<i32, i32>(&caller)?.call(&mut caller, rounds).map(drop)
}

#[inline(never)]
fn profile_chain() -> Result<Profile, Box<dyn Error>> {
    let engine = Engine::default();
    let module = Module::new(&engine, CHAIN)?;
    let mut store = Store::new(&engine, ());
    let imports = [Func::wrap(&mut store, visit).into()];
    let outer =
        Instance::new(&mut store, &module, &imports)?.get_typed_func::<i32, i32>(&mut store, "outer")?;

    let _names = tickscope_wasmtime::register(&module)?;
    let session = Session::start()?;
    for _ in 0..100 {
        outer.call(&mut store, 7_000_000)?;
    }
    Ok(session.stop()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    Ok(profile_chain()?.export(Format::Folded, std::io::stdout())?)
}

#[test]
fn wasm_and_host_frames_are_in_one_stack() {
    let mut text = Vec::new();
    profile_chain().unwrap().export(Format::Folded, &mut text).unwrap();
    let folded = tickscope_testkit::Folded::parse(&String::from_utf8(text).unwrap());
    let direct = folded.directly(&["[trampoline]", "outer", "middle", "inner"]);
    let through_host =
        folded.through(&["profile_chain", "outer", "middle", "[trampoline]", "visit", "inner"]);
    folded.assert_share(direct + through_host, 0.97);
    folded.assert_share(direct, 0.65);
    folded.assert_share(through_host, 0.15);
    folded.assert_share(folded.through(&["profile_chain", "outer"]), 0.97);
    assert_eq!(
        folded.weight_where(|stack| stack
            .iter()
            .any(|frame| frame.starts_with("[unknown") || frame == "[incomplete]")),
        0
    );
}
