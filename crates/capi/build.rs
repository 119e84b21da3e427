//! Gives the shared library a soname for packaging. With one, programs could not load it from Cargo's folder.

fn main() {
    println!("cargo::rerun-if-env-changed=TICKSCOPE_SONAME");
    if let Ok(soname) = std::env::var("TICKSCOPE_SONAME") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    }
}
