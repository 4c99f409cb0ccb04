//! TLS as a URL asks for it, with the meanings that the servers' own clients give each mode.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mysql_async::{ClientIdentity, SslOpts};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Error, ErrorKind, Result, refusal, refuse};

/// MySQL's driver takes no verifier but its own, which checks the chain and then forgives a wrong name
/// only if the error holds this word. The error quotes the name that was expected.
const ANY_NAME: &str = "NotValidForName";

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyHost,
}

impl TlsMode {
    pub(super) fn parse(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Self::Disable,
            "allow" | "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" => Self::VerifyAuthority,
            "verify-full" | "verify-identity" => Self::VerifyHost,
            _ => refuse!(
                "the sslmode in the database's URL is none of disable, prefer, require, verify-ca and verify-full"
            ),
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Tls {
    pub mode: Option<TlsMode>,
    /// A file of the certificates to trust, in place of the system's.
    pub authority: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Tls {
    /// Whoever names an authority means it to be checked.
    pub(super) fn mode(&self) -> TlsMode {
        match (self.mode, &self.authority) {
            (Some(TlsMode::Disable), _) => TlsMode::Disable,
            (mode, None) => mode.unwrap_or(TlsMode::Prefer),
            // Anybody can get a certificate from one of the system's authorities.
            (_, Some(path)) if path == Path::new("system") => TlsMode::VerifyHost,
            (Some(TlsMode::VerifyHost), _) => TlsMode::VerifyHost,
            _ => TlsMode::VerifyAuthority,
        }
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.authority {
            _ if self.mode() < TlsMode::VerifyAuthority => Ok(Vec::new()),
            Some(path) if path != Path::new("system") => certificates(path),
            None if self.mode() == TlsMode::VerifyAuthority => refuse!(
                "sslmode=verify-ca needs sslrootcert=FILE, since anybody can get a certificate from the system's authorities; \
                 or check the host's name too, with sslmode=verify-full"
            ),
            _ => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    /// The files of the client's own certificate and key.
    fn identity(&self) -> Result<Option<(&Path, &Path)>> {
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Ok(Some((certificate, key))),
            (None, None) => Ok(None),
            _ => refuse!("the database's URL needs both sslcert and sslkey, or neither"),
        }
    }

    pub(super) fn for_postgres(&self) -> Result<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let trusted = self.trusted()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier = Verifier {
            mode: self.mode(),
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::failed("cannot set up TLS", error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, path)) = self.identity()? else {
            return Ok(config.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, error))?;
        config
            .with_client_auth_cert(certificates(certificate)?, key)
            .map_err(|error| unreadable(path, error))
    }

    pub(super) fn for_mysql(&self) -> Result<SslOpts> {
        // The driver takes the process's provider, and panics if there is none and two are linked.
        let _ = aws_lc_rs::default_provider().install_default();
        let is_checked = self.mode() >= TlsMode::VerifyAuthority;
        let any_name = (self.mode() == TlsMode::VerifyAuthority).then_some(ANY_NAME);
        let trusted = self.trusted()?.into_iter().map(|der| der.to_vec().into());
        let identity = self.identity()?.map(|(certificate, key)| {
            ClientIdentity::new(certificate.to_owned().into(), key.to_owned().into())
        });
        Ok(SslOpts::default()
            .with_root_certs(trusted.collect())
            .with_disable_built_in_roots(is_checked)
            .with_danger_accept_invalid_certs(!is_checked)
            .with_danger_skip_domain_validation(self.mode() < TlsMode::VerifyHost)
            .with_danger_tls_hostname_override(any_name)
            .with_client_identity(identity))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let found: Vec<_> = read.map_err(|error| unreadable(path, error))?;
    match found.is_empty() {
        true => Err(refusal!("{} holds no certificate", path.display())),
        false => Ok(found),
    }
}

fn unreadable(path: &Path, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let what = format!("cannot read {}", path.display());
    Error::caused(ErrorKind::Refused, what, cause)
}

/// What TLS had against a connection, if that is why it failed.
pub(super) fn objection<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a rustls::Error> {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // A server that signed its own certificate is trusted by that very certificate.
        if self.mode >= TlsMode::VerifyAuthority && !self.trusted.contains(own) {
            let own = ParsedCertificate::try_from(own)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&own, &self.roots, chain, now, algorithms)?;
        }
        if self.mode == TlsMode::VerifyHost {
            verify_server_name(&ParsedCertificate::try_from(own)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
