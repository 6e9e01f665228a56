//! What a step refers to, and what it needs of a backend.

use super::step::*;

/// What only some backends, or some of their nodes, can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    Clock,
    Drift,
    Delay,
    Shell,
    Routes,
    Unplug,
    Mtu,
    /// Cutting a link at a certain byte.
    Interrupt,
    /// Copying and changing the files on flash.
    Store,
    /// Having an [`Affliction`](crate::backend::Affliction).
    Affliction,
    /// `--wait` and the commands for the whole mesh, which upstream's programs lack.
    Confirm,
    /// Running another binary.
    Upgrade,
}

impl Step {
    /// The word that names the step in a file, and what follows it.
    pub fn parts(&self) -> (String, serde_json::Value) {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::Object(step)) => step.into_iter().next().unwrap_or_default(),
            _ => Default::default(),
        }
    }

    pub fn name(&self) -> String {
        self.parts().0
    }

    /// The nodes that it acts on or looks at.
    pub fn nodes(&self) -> Option<&Names> {
        match self {
            Self::Write(Write { on, .. })
            | Self::CutWhileWriting(Stream { on, .. })
            | Self::ExpectValue(Expected { on, .. })
            | Self::Remove { on, .. }
            | Self::Drop { on, .. }
            | Self::Purge { on, .. }
            | Self::Clear { on, .. }
            | Self::Forget { on, .. }
            | Self::Allow { on, .. }
            | Self::Revoke { on, .. }
            | Self::Close { on, .. }
            | Self::Open { on, .. }
            | Self::Admit { on, .. }
            | Self::Steal(on)
            | Self::Lie(Lie { on, .. })
            | Self::Confirm { on, .. }
            | Self::Load { on, .. }
            | Self::SlowFlash { on, .. }
            | Self::Hooks { on, .. }
            | Self::Firewall { on, .. }
            | Self::Freeze(on)
            | Self::Thaw(on)
            | Self::PowerOff(on)
            | Self::PowerOn(on)
            | Self::Wipe(on)
            | Self::Backup(on)
            | Self::Restore(on)
            | Self::Clone { on, .. }
            | Self::Damage(Damage { on, .. })
            | Self::Restart(on)
            | Self::Clock { on, .. }
            | Self::Drift { on, .. }
            | Self::Flash { on, .. }
            | Self::Configure { on, .. }
            | Self::Install { on, .. }
            | Self::Upgrade { on, .. }
            | Self::Run { on, .. }
            | Self::ExpectGone { on, .. }
            | Self::ExpectConflicts { on, .. }
            | Self::ExpectEntries { on, .. }
            | Self::ExpectLog { on, .. }
            | Self::ExpectOutput { on, .. } => Some(on),
            _ => None,
        }
    }

    /// The links that it acts on or looks at.
    pub fn links(&self) -> Option<&Names> {
        match self {
            Self::Cut(link)
            | Self::Heal(link)
            | Self::Unplug(link)
            | Self::Plug(link)
            | Self::Meter(link)
            | Self::Interrupt { link, .. }
            | Self::Loss { link, .. }
            | Self::Rate { link, .. }
            | Self::Delay { link, .. }
            | Self::Mtu { link, .. }
            | Self::ExpectTraffic { link, .. } => Some(link),
            _ => None,
        }
    }

    /// The type that it writes or looks at.
    pub fn type_name(&self) -> Option<&str> {
        match self {
            Self::Write(Write { r#type, .. })
            | Self::CutWhileWriting(Stream { r#type, .. })
            | Self::ExpectValue(Expected { r#type, .. })
            | Self::Remove { r#type, .. }
            | Self::Drop { r#type, .. }
            | Self::Purge { r#type, .. }
            | Self::Clear { r#type, .. }
            | Self::Allow { r#type, .. }
            | Self::Lie(Lie { r#type, .. })
            | Self::Confirm { r#type, .. }
            | Self::ExpectGone { r#type, .. }
            | Self::ExpectConflicts { r#type, .. }
            | Self::ExpectEntries { r#type, .. } => Some(r#type),
            _ => None,
        }
    }

    /// The name of the file that it reads.
    pub fn file_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Load { file, .. } | Self::Install { from: file, .. } => Some(file),
            Self::Upgrade { binary, .. } => binary.as_mut(),
            _ => None,
        }
    }

    pub fn is_expectation(&self) -> bool {
        self.name().starts_with("expect_")
    }

    /// The seconds that it waits, or may wait.
    pub fn seconds(&self) -> Option<f64> {
        match self {
            Self::Wait(seconds) | Self::ExpectQuiet(seconds) => Some(*seconds),
            Self::Write(write) => write.after,
            Self::ExpectAgreement { within }
            | Self::ExpectValue(Expected { within, .. })
            | Self::ExpectGone { within, .. }
            | Self::ExpectConflicts { within, .. }
            | Self::ExpectEntries { within, .. }
            | Self::ExpectRoutes { within }
            | Self::ExpectOutput { within, .. } => *within,
            _ => None,
        }
    }

    /// Whether it leaves its nodes off, whether they were on or not.
    pub fn switches_off(&self) -> bool {
        use Step::*;
        matches!(self, PowerOff(_) | Wipe(_) | Restore(_) | Clone { .. } | Damage(_))
    }

    pub fn needs(&self) -> Option<Ability> {
        match self {
            Self::Clock { .. } => Some(Ability::Clock),
            Self::Drift { .. } => Some(Ability::Drift),
            Self::Delay { .. } => Some(Ability::Delay),
            Self::Install { .. } | Self::Run { .. } | Self::ExpectOutput { .. } => {
                Some(Ability::Shell)
            }
            Self::Upgrade { .. } => Some(Ability::Upgrade),
            Self::ExpectRoutes { .. } => Some(Ability::Routes),
            Self::Unplug(_) => Some(Ability::Unplug),
            Self::Confirm { .. } | Self::Drop { .. } | Self::Purge { .. } | Self::Forget { .. } => {
                Some(Ability::Confirm)
            }
            Self::Allow { .. } | Self::Revoke { .. } | Self::Steal(_) => Some(Ability::Confirm),
            Self::Close { .. } | Self::Open { .. } | Self::Admit { .. } => Some(Ability::Confirm),
            Self::Clear { .. }
            | Self::Write(Write { set: Some(_), .. } | Write { merge: true, .. }) => {
                Some(Ability::Confirm)
            }
            Self::Interrupt { .. } => Some(Ability::Interrupt),
            Self::Lie(_)
            | Self::SlowFlash { .. }
            | Self::Hooks { .. }
            | Self::Firewall { .. }
            | Self::Freeze(_)
            | Self::Thaw(_) => Some(Ability::Affliction),
            Self::Mtu { .. } => Some(Ability::Mtu),
            Self::Backup(_) | Self::Restore(_) | Self::Clone { .. } | Self::Damage(_) => {
                Some(Ability::Store)
            }
            _ => None,
        }
    }
}
