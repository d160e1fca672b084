//! As much of Keystone as a provider needs: a token, and a catalog.

use std::time::Duration;

use serde_json::{Value, json};

use super::PROJECT;
use crate::sandbox::{Call, Reply, Simulated};

#[derive(Clone, serde::Serialize, serde::Deserialize, PartialEq)]
pub struct Keystone {
    pub kubernikus_url: String,
}

impl Simulated for Keystone {
    type Switches = Self;

    fn switches(&mut self) -> &mut Self {
        self
    }

    fn advance(&mut self, _: Duration) {}

    fn handle(&mut self, call: &Call) -> Reply {
        let endpoint = |region, url: &str| json!({"id": region, "interface": "public", "region": region, "region_id": region, "url": url});
        let catalog = json!([
            {"id": "s0", "type": "compute", "name": "nova", "endpoints": [endpoint("qa-1", &format!("{}/compute", self.kubernikus_url))]},
            {"id": "s1", "type": "kubernikus", "name": "kubernikus",
             "endpoints": [endpoint("qa-1", &self.kubernikus_url), endpoint("qa-2", "http://127.0.0.1:1")]},
        ]);
        let token = json!({"token": {"expires_at": "2099-01-01T00:00:00.000000Z", "project": {"id": PROJECT}, "catalog": catalog}});
        match (call.method.as_str(), &call.segments()[..]) {
            ("POST", ["v3", "auth", "tokens"]) => {
                Reply::json(201, token).with_header("x-subject-token", "sandbox-token")
            }
            ("GET", ["v3", "auth", "tokens"]) => Reply::json(200, token),
            ("GET", ["v3", "auth", "catalog"]) => Reply::json(200, json!({"catalog": catalog})),
            _ => self.error(404, "The resource could not be found."),
        }
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        Reply::json(status, json!({"error": {"code": status, "message": message}}))
    }

    fn report(&self) -> Value {
        json!({})
    }

    fn nodes(&self) -> Vec<crate::sandbox::kubernetes::Node> {
        Vec::new()
    }
}
