//! SetSessionOptions and GetSessionOptions.

use crate::config::Timeout;
use crate::error::Result;
use crate::proto::flight::session_option_value::Value;
use crate::proto::flight::set_session_options_result::{self, Reason};
use crate::proto::flight::{
    GetSessionOptionsResult, SessionOptionValue, SetSessionOptionsRequest, SetSessionOptionsResult,
};
use crate::session::Caller;
use crate::sql::TimeoutName;
use crate::statement::Setting;

/// The protocol's result has no room for words. So it reports only an unknown name or an unreadable value, and any
/// other refusal fails the call with its cause.
pub async fn set(caller: &Caller, request: SetSessionOptionsRequest) -> Result<SetSessionOptionsResult> {
    let mut options: Vec<_> = request.session_options.into_iter().collect();
    // The order that is needed, backend before catalog before schema, is also the alphabet's.
    options.sort_by_key(|(name, _)| name.to_ascii_lowercase());
    let mut result = SetSessionOptionsResult::default();
    for (name, SessionOptionValue { value }) in options {
        match setting(&name.to_ascii_lowercase(), value) {
            Ok(setting) => caller.set(setting).await?,
            Err(reason) => drop(result.errors.insert(name, set_session_options_result::Error { value: reason.into() })),
        }
    }
    Ok(result)
}

fn setting(name: &str, value: Option<Value>) -> Result<Setting, Reason> {
    let text = match value {
        None => None,
        Some(Value::Text(text)) => Some(text).filter(|text| !text.is_empty()),
        Some(Value::Integer(number)) => Some(number.to_string()),
        Some(Value::Real(number)) => Some(number.to_string()),
        Some(Value::Flag(_) | Value::List(_)) => return Err(Reason::InvalidValue),
    };
    Ok(match name {
        "backend" => Setting::Backend(text),
        "catalog" => Setting::Catalog(text),
        "schema" => Setting::Schema(text),
        "types" => match text.map(|text| text.to_ascii_lowercase()).as_deref() {
            None | Some("portable") => Setting::NativeTypes(false),
            Some("native") => Setting::NativeTypes(true),
            Some(_) => return Err(Reason::InvalidValue),
        },
        _ => {
            let name = TimeoutName::find(name).ok_or(Reason::InvalidName)?;
            Setting::Timeout(
                name,
                text.map(|text| text.parse::<Timeout>()).transpose().map_err(|_| Reason::InvalidValue)?,
            )
        }
    })
}

pub async fn get(caller: &Caller) -> Result<GetSessionOptionsResult> {
    let settings = caller.settings().await?;
    let texts = [
        ("backend", Some(settings.backend)),
        ("catalog", settings.namespace.catalog),
        ("schema", settings.namespace.schema),
        ("types", Some(if settings.native_types { "native" } else { "portable" }.into())),
    ];
    let texts = texts.into_iter().filter_map(|(name, text)| Some((name, Value::Text(text?))));
    let timeouts =
        settings.timeouts.map(|(name, timeout)| (name.as_str(), Value::Integer(timeout.seconds().cast_signed())));
    let options =
        texts.chain(timeouts).map(|(name, value)| (name.to_owned(), SessionOptionValue { value: Some(value) }));
    Ok(GetSessionOptionsResult { session_options: options.collect() })
}
