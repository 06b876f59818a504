//! A session's options.

use futures::FutureExt;

use super::admission::Admission;
use super::record::Subject;
use super::turn::Turn;
use crate::backend::Namespace;
use crate::config::Timeout;
use crate::error::{Error, Result};
use crate::session::Caller;
use crate::sql::TimeoutName;

/// In each, `None` is the default.
pub enum Setting {
    Backend(Option<String>),
    Catalog(Option<String>),
    Schema(Option<String>),
    Timeout(TimeoutName, Option<Timeout>),
    NativeTypes(bool),
}

pub struct Settings {
    pub backend: String,
    pub namespace: Namespace,
    pub timeouts: [(TimeoutName, Timeout); 2],
    pub native_types: bool,
}

impl Caller {
    pub async fn set(&self, setting: Setting) -> Result<()> {
        // JDBC sends an empty catalog when it connects, and a default cannot be lost.
        if !matches!(setting, Setting::Catalog(None) | Setting::Schema(None)) {
            self.require_lasting("a session option")?;
        }
        match setting {
            Setting::Timeout(name, timeout) => self.set_timeout(name, timeout),
            Setting::NativeTypes(native) => {
                self.change_options(|options| options.native_types = native);
                Ok(())
            }
            Setting::Backend(name) => {
                self.in_turn(Subject::Quiet, None, |mut turn| async move { turn.set_backend(name) }).await
            }
            Setting::Catalog(catalog) => self.set_namespace(|_| Namespace { catalog, schema: None }).await,
            Setting::Schema(schema) => self.set_namespace(|old| Namespace { schema, ..old }).await,
        }
    }

    /// Makes the session as good as new, but for its backend and namespace. Its transaction is rolled back.
    pub async fn reset(&self) -> Result<()> {
        self.in_turn(Subject::Quiet, None, |mut turn| async move {
            if turn.access.backend.config.is_passthrough() {
                return Err(Error::Unsupported("a session that has your own login upstream cannot be reset".into()));
            }
            let line = &mut *turn.line;
            (line.pinned, line.transaction, line.loss) = Default::default();
            if let Some(lease) = line.lease.take() {
                lease.close().await;
            }
            turn.session().holdings.lock().clear_prepared();
            turn.session().reset_options();
            Ok(())
        })
        .await
    }

    pub async fn settings(&self) -> Result<Settings> {
        let namespace = self.in_turn(Subject::Quiet, None, |mut turn| async move {
            turn.admit(Admission::Unpaused).await?;
            Ok(turn.note_namespace().await)
        });
        Ok(Settings {
            namespace: namespace.await?,
            backend: self.access().backend.name.clone(),
            timeouts: TimeoutName::ALL.map(|name| (name, self.timeout(name))),
            native_types: self.native_types(),
        })
    }

    async fn set_namespace(&self, change: impl FnOnce(Namespace) -> Namespace) -> Result<()> {
        self.in_turn(Subject::Quiet, None, |mut turn| {
            let namespace = change(turn.line.namespace.clone());
            async move { turn.set_namespace(namespace).await }
        })
        .await
    }
}

impl Turn {
    /// Asks the backend for its namespace, and shows that in listings. An aborted transaction cannot say.
    pub(super) async fn note_namespace(&mut self) -> Namespace {
        let asked = self.call(false, |connection, context| connection.namespace(context).boxed()).await;
        let namespace = asked.unwrap_or_else(|_| self.line.namespace.clone());
        self.session().change_options(|options| options.namespace = namespace.clone());
        namespace
    }

    async fn set_namespace(&mut self, namespace: Namespace) -> Result<()> {
        if namespace != Namespace::default() {
            self.admit(Admission::Unpaused).await?;
            // Setting the catalog again would lose the old schema, even if the new one is then refused.
            let catalog = namespace.catalog.clone().filter(|_| namespace.schema.is_none());
            let change = Namespace { catalog, ..namespace.clone() };
            self.call(false, |connection, context| {
                async move { connection.set_namespace(&change, context).await }.boxed()
            })
            .await?;
            self.line.lease.iter_mut().for_each(|lease| lease.note_namespace(&namespace));
        } else if self.line.namespace != namespace {
            // Only a new backend session is sure to have the default.
            self.require_no_state("going back to the default catalog and schema")?;
        }
        self.session().change_options(|options| options.namespace = namespace.clone());
        self.line.namespace = namespace;
        Ok(())
    }

    fn set_backend(&mut self, name: Option<String>) -> Result<()> {
        let name = name.or(self.access.user.grants.first().map(|(name, _)| name.clone())).unwrap_or_default();
        if name == self.access.backend.name {
            return Ok(());
        }
        self.require_no_state("changing the backend")?;
        self.session().choose_backend(&name)?;
        // They were read in the old backend's dialect.
        self.session().holdings.lock().clear_prepared();
        self.session().change_options(|options| options.namespace = Namespace::default());
        self.line.namespace = Namespace::default();
        self.line.binding = None;
        Ok(())
    }

    fn require_no_state(&self, what: &str) -> Result<()> {
        if !self.line.holds_state() {
            return Ok(());
        }
        Err(Error::Invalid(format!("{what} would lose this session's transaction, temporary tables or settings")))
    }
}
