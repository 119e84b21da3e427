fn main() {
    // Start before the program's other libraries, so that their constructors are sampled too.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
