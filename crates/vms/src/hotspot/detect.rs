//! Knowing HotSpot in a library, and its version.

use tickscope_reader::{Architecture, Binary, Detection, Refusal, Text, Version, layout};

layout! {
    /// The addresses of the variables that lead to HotSpot's tables of its own structures.
    pub struct Exports {
        fields,
        field_stride,
        types,
        type_stride,
    }
}

pub fn detect(binary: &dyn Binary) -> Option<Detection> {
    binary.symbol(c"JNI_CreateJavaVM")?;
    // Other JVMs have that function too.
    binary.symbol(c"gHotSpotVMStructs")?;
    let version = version(binary);
    let layout = match version {
        _ if binary.architecture() != Architecture::X86_64 => Err(Refusal::UnknownProcessor),
        None => Err(Refusal::UnknownBuild),
        Some(Version { major: 8..=25, .. }) => exports(binary).ok_or(Refusal::MissingSymbol),
        Some(_) => Err(Refusal::UnknownVersion),
    };
    Some(Detection::new(version.unwrap_or_default(), layout))
}

pub fn exports(binary: &dyn Binary) -> Option<Exports> {
    Some(Exports {
        fields: binary.symbol(c"gHotSpotVMStructs")?.address,
        field_stride: binary.symbol(c"gHotSpotVMStructEntryArrayStride")?.address,
        types: binary.symbol(c"gHotSpotVMTypes")?.address,
        type_stride: binary.symbol(c"gHotSpotVMTypeEntryArrayStride")?.address,
    })
}

/// From the text that `java -Xinternalversion` prints. The Zero and Minimal builds have another.
fn version(binary: &dyn Binary) -> Option<Version> {
    const BEFORE: &[u8] = b"64-Bit Server VM (";
    let mut release = Text::<24>::default();
    release.push_c_string(binary, binary.find_text(BEFORE)?.checked_add(BEFORE.len() as u64)?)?;
    parse_release(release.as_bytes())
}

/// Until Java 8 HotSpot had numbers of its own: `25.472-b08` is update 472 of Java 8.
fn parse_release(text: &[u8]) -> Option<Version> {
    const HOTSPOT_LESS_JAVA: u16 = 17;
    let (digits, rest) =
        text.split_at_checked(text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.'))?)?;
    let mut numbers = core::str::from_utf8(digits).ok()?.split('.').map(|number| number.parse::<u16>().ok());
    let major = numbers.next()??;
    match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(update), None) if rest.starts_with(b"-b") => {
            Some(Version::new(major.checked_sub(HOTSPOT_LESS_JAVA)?, 0, update.into()))
        }
        (minor, patch) => Some(Version::new(major, minor.unwrap_or(0), patch.unwrap_or(0).into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_of_both_schemes_give_the_version_of_java() {
        for (text, version) in [
            ("24.161-b01) for", Some(Version::new(7, 0, 161))),
            ("25.472-b08) for", Some(Version::new(8, 0, 472))),
            ("9.0.7.1+1) for", Some(Version::new(9, 0, 7))),
            ("17.0.9+7-b1087) for", Some(Version::new(17, 0, 9))),
            ("25+36) for", Some(Version::new(25, 0, 0))),
            ("25.0.2-beta) for", Some(Version::new(25, 0, 2))),
            ("unknown", None),
        ] {
            assert_eq!(parse_release(text.as_bytes()), version, "{text}");
        }
    }
}
