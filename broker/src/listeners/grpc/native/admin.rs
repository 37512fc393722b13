//! The operator's calls over gRPC.

use reentry_engine::{Failing, Result};
use reentry_proto::v1::admin_server::Admin;
use reentry_proto::v1::{self, Empty};
use tonic::Request;

use super::Listener;
use super::convert::respond;
use crate::listeners::grpc::calls::{CallResult, Responses};

fn streamed<T: Send + 'static>(all: Result<Vec<T>>) -> CallResult<Responses<T>> {
    respond(all.map(|all| -> Responses<T> { Box::pin(tokio_stream::iter(all.into_iter().map(Ok))) }))
}

#[tonic::async_trait]
impl Admin for Listener {
    type ListTopicsStream = Responses<v1::Topic>;
    type ListGroupsStream = Responses<v1::Group>;
    type ListJobsStream = Responses<v1::Job>;

    async fn set_topic(&self, request: Request<v1::SetTopicRequest>) -> CallResult<v1::Topic> {
        respond(self.caller(&request)?.set_topic(request.into_inner()).await)
    }

    async fn get_topic(&self, request: Request<v1::Name>) -> CallResult<v1::Topic> {
        respond(self.caller(&request)?.topic(&request.get_ref().name).await)
    }

    async fn list_topics(&self, request: Request<Empty>) -> CallResult<Self::ListTopicsStream> {
        streamed(self.caller(&request)?.topics().await)
    }

    async fn delete_topic(&self, request: Request<v1::Name>) -> CallResult<Empty> {
        respond(self.caller(&request)?.delete_topic(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn set_group(&self, request: Request<v1::SetGroupRequest>) -> CallResult<v1::Group> {
        respond(self.caller(&request)?.set_group(request.into_inner()).await)
    }

    async fn get_group(&self, request: Request<v1::Name>) -> CallResult<v1::Group> {
        respond(self.caller(&request)?.group(&request.get_ref().name).await)
    }

    async fn list_groups(&self, request: Request<Empty>) -> CallResult<Self::ListGroupsStream> {
        streamed(self.caller(&request)?.groups().await)
    }

    async fn reset_group(&self, request: Request<v1::ResetGroupRequest>) -> CallResult<v1::Group> {
        respond(self.caller(&request)?.reset_group(request.into_inner()).await)
    }

    async fn delete_group(&self, request: Request<v1::Name>) -> CallResult<Empty> {
        respond(self.caller(&request)?.delete_group(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn list_retries(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        respond(self.caller(&request)?.list_failed(Failing::Waiting, request.into_inner()).await)
    }

    async fn list_dead_letters(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        respond(self.caller(&request)?.list_failed(Failing::Dead, request.into_inner()).await)
    }

    async fn count_retries(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Reasons> {
        respond(self.caller(&request)?.count_failed(Failing::Waiting, request.into_inner()).await)
    }

    async fn count_dead_letters(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Reasons> {
        respond(self.caller(&request)?.count_failed(Failing::Dead, request.into_inner()).await)
    }

    async fn start_job(&self, request: Request<v1::StartJobRequest>) -> CallResult<v1::Job> {
        respond(self.caller(&request)?.start_job(request.into_inner()).await)
    }

    async fn get_job(&self, request: Request<v1::JobId>) -> CallResult<v1::Job> {
        respond(self.caller(&request)?.job(request.get_ref().id).await)
    }

    async fn list_jobs(&self, request: Request<Empty>) -> CallResult<Self::ListJobsStream> {
        streamed(self.caller(&request)?.jobs().await)
    }

    async fn cancel_job(&self, request: Request<v1::JobId>) -> CallResult<v1::Job> {
        respond(self.caller(&request)?.cancel_job(request.get_ref().id).await)
    }

    async fn find(&self, request: Request<v1::FindRequest>) -> CallResult<v1::Lives> {
        respond(self.caller(&request)?.find(request.into_inner()).await)
    }
}
