//! The list of formats, with each one's name, file type and writer.

use std::io::{self, BufWriter, Write};

use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_format::Limit;

/// How a format holds stacks, which decides how much larger than the recording an export can be.
enum StackForm {
    /// As nodes of a tree, which is never much larger.
    Tree,
    /// In full, for each stack that has the metric.
    Whole,
    /// In full, for each stack that has any metric.
    WholeForAllMetrics,
    /// As an event for each frame that opens or closes.
    Edges,
}

struct Properties {
    name: &'static str,
    extension: &'static str,
    media_type: &'static str,
    stack_form: StackForm,
}

/// Makes the enum, and all that differs by format, from one list.
macro_rules! formats {
    ($($(#[$needs:meta])? $variant:ident => $module:ident, $name:literal, $extension:literal, $media_type:expr, $form:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Format {
            $($variant),*
        }

        impl Format {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            fn properties(self) -> Properties {
                match self {
                    $(Self::$variant => Properties {
                        name: $name,
                        extension: $extension,
                        media_type: $media_type,
                        stack_form: StackForm::$form,
                    }),*
                }
            }

            pub fn write(self, profile: &Profile<'_>, metric: Metric, out: &mut dyn Write) -> io::Result<()> {
                let mut out = BufWriter::with_capacity(64 << 10, out);
                match self {
                    $($(#[$needs])? Self::$variant => crate::$module::write(profile, metric, &mut out)?,)*
                    #[cfg(not(feature = "json"))]
                    _ => return Err(io::ErrorKind::Unsupported.into()),
                }
                out.flush()
            }
        }
    };
}

const JSON: &str = "application/json";
const BINARY: &str = "application/octet-stream";

// Each row has the variant, the module, the name, the file extension, the media type and the form of stacks.
formats! {
    Folded => folded, "folded", "folded", "text/plain; charset=utf-8", Whole;
    Flamegraph => flamegraph, "flamegraph", "svg", "image/svg+xml", Tree;
    Pprof => pprof, "pprof", "pb.gz", BINARY, WholeForAllMetrics;
    #[cfg(feature = "json")] Chrome => chrome, "chrome", "trace.json", JSON, Edges;
    #[cfg(feature = "json")] Cpuprofile => cpuprofile, "cpuprofile", "cpuprofile", JSON, Tree;
    #[cfg(feature = "json")] Speedscope => speedscope, "speedscope", "speedscope.json", JSON, Edges;
    #[cfg(feature = "json")] Firefox => firefox, "firefox", "firefox.json", JSON, Tree;
    #[cfg(feature = "json")] ProfileJson => profile_json, "profile-json", "profile.json", JSON, Tree;
    #[cfg(feature = "json")] Html => html, "html", "html", "text/html; charset=utf-8", Tree;
}

impl Format {
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    pub fn extension(self) -> &'static str {
        self.properties().extension
    }

    pub fn media_type(self) -> &'static str {
        self.properties().media_type
    }

    /// Whether a runtime's machinery is folded in it by default. Scripts that read folded stacks get every frame.
    pub fn folds_runtime(self) -> bool {
        self != Self::Folded
    }

    /// Whether it has suspended tasks, which those that draw all threads on one axis of time cannot.
    pub fn has_tasks(self) -> bool {
        !matches!(self, Self::Chrome | Self::Firefox)
    }

    pub fn is_binary(self) -> bool {
        self.media_type() == BINARY
    }

    /// Fails if the export would be out of all proportion to the recording.
    pub fn allow_for(self, profile: &Profile<'_>, metric: Metric) -> Result<(), Limit> {
        match self.properties().stack_form {
            StackForm::Tree => Ok(()),
            StackForm::Whole => profile.allow_for_whole_stacks(Some(metric)),
            StackForm::WholeForAllMetrics => profile.allow_for_whole_stacks(None),
            #[cfg(not(feature = "json"))]
            StackForm::Edges => Ok(()),
            #[cfg(feature = "json")]
            StackForm::Edges => crate::spans::allow_for_edges(
                profile,
                metric,
                (self == Self::Chrome).then_some(crate::chrome::MAX_DEPTH),
            ),
        }
    }
}
