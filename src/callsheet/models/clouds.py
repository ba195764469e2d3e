"""Where the three clouds serve their models. An address holds the user's region or project."""

import os
import re
from importlib.util import find_spec
from urllib.parse import SplitResult, quote

from msgspec import Struct

from callsheet.errors import UsageError

PROJECT = "{project}"  # stands in a path until Google's credentials have named the project


class Cloud(Struct, frozen=True):
    """One cloud. Its name in `CLOUDS` is also that of the extra that has its library."""

    hosts: str  # a pattern for the cloud's own hosts, to which its credentials may go
    advice: str  # how to give it a credential
    rights: str  # what that credential must be allowed


CLOUDS = {
    "bedrock": Cloud(
        r"bedrock-(runtime(-fips)?|mantle)\.[a-z0-9-]+\.(amazonaws\.(com|com\.cn|eu)|api\.aws)"
        r"|vpce-[a-z0-9-]+\.bedrock-(runtime|mantle)\.[a-z0-9-]+\.vpce\.amazonaws\.com",
        "Set AWS_BEARER_TOKEN_BEDROCK, or give AWS credentials: AWS_PROFILE, or AWS_ACCESS_KEY_ID "
        "and AWS_SECRET_ACCESS_KEY, or `aws sso login`.",
        "bedrock:InvokeModel and bedrock:CallWithBearerToken, in this region",
    ),
    "vertex": Cloud(
        r"([a-z0-9-]+-)?aiplatform(\.(us|eu)\.rep)?\.googleapis\.com",
        "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
        "the role Vertex AI User, in this project",
    ),
    "azure": Cloud(
        r"[a-z0-9-]+\.(openai|services\.ai|cognitiveservices)\.azure\.(com|us|cn)",
        "Set the key's variable. For Entra, run `az login`, or set AZURE_TENANT_ID, "
        "AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.",
        "the role Cognitive Services OpenAI User, or for Claude Azure AI User",
    ),
}


def is_own(cloud: str, url: SplitResult) -> bool:
    return url.scheme == "https" and bool(re.fullmatch(CLOUDS[cloud].hosts, url.hostname or ""))


def default_url(cloud: str) -> str:
    """The address for the region that the environment names. Azure has none."""
    if cloud == "bedrock":
        region = aws_region()
        suffix = {"cn": "com.cn", "eusc": "eu"}.get(region.partition("-")[0], "com")
        return f"https://bedrock-runtime.{region}.amazonaws.{suffix}"
    if cloud == "vertex":
        location = _google_location()
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"
    return ""


def bedrock_path(path: str, protocol: str) -> str:
    """One address serves both of Bedrock's routes, even if it was written with one of them."""
    if path == "/v1" and protocol != "anthropic":
        return path  # AWS writes Mantle's OpenAI route in this way.
    root = re.sub(r"(/(anthropic|openai))?(/v1)?$", "", path, count=1)
    return root + ("/anthropic/v1" if protocol == "anthropic" else "/openai/v1")


def vertex_path(url: SplitResult, path: str, protocol: str) -> str:
    """The path up to `/publishers`. What the user's address leaves out of it is filled in."""
    if "/projects/" in path:
        return path.partition("/publishers/")[0]
    if not re.search(r"/v1(beta1)?$", path):
        path += "/v1" if protocol == "anthropic" else "/v1beta1"
    project = _setting("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
    in_host = re.match(r"([a-z0-9-]+)-aiplatform\.|aiplatform\.(us|eu)\.", url.hostname or "")
    location = in_host[1] or in_host[2] if in_host else _google_location()
    return f"{path}/projects/{quote(project, safe=':') or PROJECT}/locations/{location}"


def with_project(url: SplitResult, project: str) -> SplitResult:
    if PROJECT in url.path and not project:
        raise UsageError("vertex needs a project. Set GOOGLE_CLOUD_PROJECT.")
    return url._replace(path=url.path.replace(PROJECT, quote(project, safe=":")))


def aws_region(url: SplitResult | None = None) -> str:
    """The region in a Bedrock host's name, else the environment's, else the AWS profile's."""
    if url and (named := re.search(r"bedrock-[a-z-]+\.([a-z0-9-]+)\.", url.hostname or "")):
        return named[1]
    region = _setting("AWS_REGION", "AWS_DEFAULT_REGION") or _profile_region()
    if not region:
        raise UsageError("bedrock needs a region. Set AWS_REGION, for example to us-east-1.")
    return _checked(region, "AWS_REGION", "us-east-1")


def _profile_region() -> str:
    if not find_spec("botocore"):
        return ""
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        return str(Session().get_config_variable("region") or "")
    except BotoCoreError as error:
        raise UsageError(f"bedrock can't read the AWS profile: {error}") from None


def _google_location() -> str:
    location = _setting("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
    return _checked(location, "GOOGLE_CLOUD_LOCATION", "europe-west4")


def _checked(region: str, variable: str, example: str) -> str:
    """The region, if it is safe in a host's name. Other characters could name another host."""
    if not re.fullmatch(r"[a-z][a-z0-9-]*", region):
        raise UsageError(f"{variable} must be a region such as {example}, not {region!r:.60}.")
    return region


def _setting(*variables: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
