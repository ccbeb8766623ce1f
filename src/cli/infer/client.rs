//! The few REST calls that `modelet infer` makes.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Method, Response, Url};
use serde::Deserialize;

use super::{Args, Result, read};
use crate::contract::TaskName;
use crate::server::wire::provenance::{DIGEST_HEADER, REVISION_HEADER};
use crate::source::redact;
use crate::tensor::DataType;

const CONNECT_TIME: Duration = Duration::from_secs(10);

pub struct Client {
    http: reqwest::Client,
    /// All that comes before the server's own routes.
    root: Url,
    model_in_url: Option<String>,
    token: Option<String>,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    pub inputs: Vec<Input>,
    #[serde(default)]
    pub parameters: ModelParameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ModelParameters {
    pub task: Option<TaskName>,
    pub optional_inputs: Vec<Input>,
}

#[derive(Deserialize)]
pub struct Input {
    pub name: String,
    pub datatype: DataType,
}

pub struct Reply {
    /// Which model answered, as a line for people. Other servers do not say.
    pub provenance: Option<String>,
    /// The answer, or why there is none.
    pub body: Result<String>,
}

impl Client {
    pub fn new(args: &Args) -> Result<Self> {
        let scheme = if args.url.contains("://") { "" } else { "http://" };
        let parsed = Url::parse(&format!("{scheme}{}", args.url))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut root =
            parsed.ok_or_else(|| format!("{} is not HOST:PORT or an HTTP URL", redact(&args.url)))?;
        let path = format!("{}/", root.path().trim_end_matches('/'));
        let of_model =
            ["/v2/models/", "/v1/models/", "/models/"].iter().find_map(|start| path.rsplit_once(start));
        let of_server = path.rsplit_once("/v2/").map_or(path.as_str(), |(prefix, _)| prefix);
        let (prefix, route) = of_model.unwrap_or((of_server, ""));
        let name = route.split(['/', ':']).next().filter(|name| !name.is_empty());
        let model_in_url = name.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned());
        root.set_path(prefix);

        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_TIME);
        if let Some(file) = &args.ca_file {
            http = http.tls_certs_only(Certificate::from_pem_bundle(read(file)?.as_bytes())?);
        } else if root.scheme() == "http" {
            // A machine without CA roots can still speak plain HTTP.
            http = http.tls_certs_only([]);
        }
        let tokens =
            args.token_file.as_deref().map(read).transpose()?.or_else(|| std::env::var("MODELET_TOKEN").ok());
        let token = tokens.and_then(|tokens| {
            tokens.lines().map(str::trim).find(|line| !line.is_empty()).map(str::to_owned)
        });
        Ok(Self { http: http.build()?, root, model_in_url, token })
    }

    pub async fn model(&self, name: Option<&str>) -> Result<Metadata> {
        let name = match name.or(self.model_in_url.as_deref()) {
            Some(name) => name.to_owned(),
            None => self.lone_model().await?,
        };
        let metadata = self.call(Method::GET, &["v2", "models", &name], Vec::new()).await?;
        serde_json::from_str(&metadata)
            .map_err(|error| format!("the answer is not a model's metadata: {error}").into())
    }

    async fn lone_model(&self) -> Result<String> {
        let index = self.call(Method::POST, &["v2", "repository", "index"], Vec::new()).await?;
        let models: Vec<Metadata> =
            serde_json::from_str(&index).map_err(|_| "the server lists no models; give --model")?;
        let names: Vec<_> = models.into_iter().map(|model| model.name).collect();
        match names.as_slice() {
            [] => Err("the server has no model loaded; its /status says why".into()),
            [lone] => Ok(lone.clone()),
            _ => Err(format!("choose one of the server's models with --model: {}", names.join(", ")).into()),
        }
    }

    pub async fn infer(&self, route: &[&str], request: Vec<u8>) -> Result<Reply> {
        let response = self.send(Method::POST, route, request).await?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        let revision = header(REVISION_HEADER).map(|name| format!(", revision {name}")).unwrap_or_default();
        let provenance = header(DIGEST_HEADER).map(|digest| format!("answered by sha256 {digest}{revision}"));
        Ok(Reply { provenance, body: self.read_body(response).await })
    }

    async fn call(&self, method: Method, route: &[&str], body: Vec<u8>) -> Result<String> {
        self.read_body(self.send(method, route, body).await?).await
    }

    async fn send(&self, method: Method, route: &[&str], body: Vec<u8>) -> Result<Response> {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(route);
        let mut request =
            self.http.request(method, url).header("content-type", "application/json").body(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        Ok(request.send().await.map_err(|error| self.no_answer(&error))?)
    }

    fn no_answer(&self, error: &reqwest::Error) -> String {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        format!("no answer from {}: {}", redact(self.root.as_str()), causes.last().unwrap_or(error))
    }

    async fn read_body(&self, response: Response) -> Result<String> {
        let (status, text) =
            (response.status(), response.text().await.map_err(|error| self.no_answer(&error))?);
        if status.is_success() {
            return Ok(text);
        }
        let document: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let why = document["error"].as_str().unwrap_or("it gave no reason");
        let advice = if status == 401 { "; give --token-file, or set MODELET_TOKEN" } else { "" };
        Err(format!("the server answered {status}: {why}{advice}").into())
    }
}
