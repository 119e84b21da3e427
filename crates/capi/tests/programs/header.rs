//! The committed header is the one that the source gives.

use std::path::Path;

#[test]
fn header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);
    let path = root.join("include/tickscope.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == generated,
        "run `UPDATE_HEADER=1 cargo test -p tickscope-capi header`"
    );
}

#[test]
fn header_has_the_crates_version() {
    let version =
        env!("CARGO_PKG_VERSION").split('.').fold(0, |all, part| 1000 * all + part.parse::<u32>().unwrap());
    assert!(
        include_str!("../../include/tickscope.h").contains(&format!("#define TICKSCOPE_VERSION {version}\n"))
    );
}
