//! The optional HTTP listener: `/metrics`, `/status` and `POST /sync`.

mod access;
mod facts;
mod metrics;

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

pub use access::Token;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::task::JoinSet;

use super::Daemon;
use crate::Result;
use crate::error::{Doing, shown};
use crate::folder::Progress;

/// Beyond this many connections, each new one is closed at once.
const MAX_CONNECTIONS: usize = 128;
/// For a request's head, and again for its body. Each connection carries one request.
const READ_PATIENCE: Duration = Duration::from_secs(5);
const MAX_HEAD: usize = 16 << 10;
const MAX_BODY: usize = 1 << 20;
/// For a whole connection. A sync that takes longer goes on without its caller.
const PATIENCE: Duration = Duration::from_secs(600);
/// One `POST /sync` runs and a few wait for their turn.
const MAX_SYNCS: usize = 4;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type Response = hyper::Response<Full<Bytes>>;

/// A port that is taken, and not answered yet.
pub struct Http {
    listener: TcpListener,
    pub address: SocketAddr,
    token: Option<Token>,
}

struct Site {
    daemon: Arc<Daemon>,
    address: SocketAddr,
    token: Option<Token>,
    /// Facts are gathered for one request at a time.
    reading: Arc<Mutex<()>>,
    syncing: Arc<Mutex<()>>,
    syncs: Semaphore,
}

impl Http {
    pub fn bind(address: SocketAddr, token: Option<Token>) -> Result<Self> {
        let bound = TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, token })
        });
        bound.doing(|| format!("listen for HTTP on {address}"))
    }

    /// Answers on a thread of its own, until the process ends.
    pub fn serve(self, daemon: Arc<Daemon>) -> Result<()> {
        let Self { listener, address, token } = self;
        let (reading, syncing) = Default::default();
        let site =
            Arc::new(Site { daemon, address, token, reading, syncing, syncs: Semaphore::new(MAX_SYNCS) });
        let start = || -> io::Result<_> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(site.accept(listener)))
        };
        start().map(drop).doing(|| "start the HTTP listener")
    }
}

impl Site {
    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_CONNECTIONS {
                connections.spawn(tokio::time::timeout(PATIENCE, self.clone().attend(socket)));
            }
        }
    }

    async fn attend(self: Arc<Self>, socket: tokio::net::TcpStream) {
        let respond = service_fn(|request| {
            let site = self.clone();
            async move { Ok::<_, Infallible>(site.respond(request).await) }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(READ_PATIENCE).max_buf_size(MAX_HEAD);
        server.keep_alive(false).half_close(true);
        if let Err(error) = server.serve_connection(TokioIo::new(socket), respond).await {
            tracing::debug!("an HTTP request failed: {error}");
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response {
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let wrong_method =
            |allowed| with(refusal(StatusCode::METHOD_NOT_ALLOWED, "wrong method"), ALLOW, allowed);
        match request.uri().path() {
            _ if !access::is_for_us(request.headers(), self.address) => {
                refusal(StatusCode::FORBIDDEN, "ask for this listener by its address, or as localhost")
            }
            "/metrics" if reads => self.in_turn(&self.reading, |daemon, _| daemon.metrics()).await,
            "/status" if reads => self.in_turn(&self.reading, |daemon, _| daemon.status()).await,
            "/metrics" | "/status" => wrong_method("GET, HEAD"),
            "/sync" if request.method() == Method::POST => self.sync(request).await,
            "/sync" => wrong_method("POST"),
            _ => refusal(StatusCode::NOT_FOUND, "there are /metrics, /status and POST /sync"),
        }
    }

    async fn sync(&self, request: Request<Incoming>) -> Response {
        let Some(token) = &self.token else {
            return refusal(StatusCode::FORBIDDEN, "this is off until `serve` is given --http-token-file");
        };
        if !token.is_in(request.headers()) {
            let refusal =
                refusal(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`");
            return with(refusal, WWW_AUTHENTICATE, "Bearer");
        }
        // A webhook sends a body. Closing with that unread would reset the connection, and lose the answer.
        let body = Limited::new(request.into_body(), MAX_BODY).collect();
        if !matches!(tokio::time::timeout(READ_PATIENCE, body).await, Ok(Ok(_))) {
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, "send no body, or at most 1 MiB within 5 s");
        }
        match self.syncs.try_acquire() {
            Ok(_place) => self.in_turn(&self.syncing, Daemon::sync_all).await,
            Err(_) => refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "syncs are waiting already, and will carry the changes",
            ),
        }
    }

    /// Runs `job` as one of the daemon's tasks, once the last one in this `queue` has ended.
    async fn in_turn(
        &self,
        queue: &Arc<Mutex<()>>,
        job: fn(&Arc<Daemon>, &Progress) -> Response,
    ) -> Response {
        let (turn, daemon, (done, response)) =
            (queue.clone().lock_owned().await, self.daemon.clone(), oneshot::channel());
        self.daemon.tasks.spawn(move |progress| {
            let _turn = turn;
            done.send(job(&daemon, progress)).ok();
        });
        response.await.unwrap_or_else(|_| refusal(StatusCode::INTERNAL_SERVER_ERROR, "see the daemon's log"))
    }
}

impl Daemon {
    fn facts(&self) -> Vec<facts::Folder> {
        self.folders.iter().map(facts::Folder::of).collect()
    }

    fn metrics(&self) -> Response {
        match metrics::render(&self.facts()) {
            Ok(text) => with(Response::new(text.into()), CONTENT_TYPE, metrics::CONTENT_TYPE),
            Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }

    fn status(&self) -> Response {
        document(StatusCode::OK, &json!({ "folders": self.facts() }))
    }

    /// Conflicts are synced like all else, so they are no failure.
    fn sync_all(self: &Arc<Self>, progress: &Progress) -> Response {
        let (mut folders, mut status) = (Vec::new(), StatusCode::OK);
        for served in &self.folders {
            let said = self.command(&served.replica, &["sync", "--json"], progress);
            if said.code > 1 {
                status = StatusCode::BAD_GATEWAY;
            }
            let result = serde_json::from_str(&said.stdout).unwrap_or(Value::Null);
            folders
                .push(json!({ "path": shown(served.replica.path()), "exit": said.code, "result": result }));
        }
        document(status, &json!({ "folders": folders }))
    }
}

fn document(status: StatusCode, body: &Value) -> Response {
    let mut response = Response::new(format!("{body:#}\n").into());
    *response.status_mut() = status;
    with(response, CONTENT_TYPE, "application/json")
}

fn refusal(status: StatusCode, reason: &str) -> Response {
    document(status, &json!({ "error": reason }))
}

fn with(mut response: Response, header: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(header, HeaderValue::from_static(value));
    response
}
