/* The ledger of messages on their way, and the causes for which one may never arrive. */
#include "model/model.h"

#include <stdlib.h>

struct message *message_create(struct peer *peer, enum message_kind kind, uint64_t tag, size_t len)
{
    struct message *message = sim_new(sizeof(*message));
    *message = (struct message){.kind = kind,
                                .serial = ++world.serial,
                                .peer = peer,
                                .tag = tag,
                                .len = len,
                                .receive_before = UINT64_MAX};
    fcx_list_append(kind == MESSAGE_ACTIVE ? &peer->target->active : &peer->target->tagged,
                    &message->link);
    return message;
}

void message_free(struct message *message)
{
    if (message->send)
        message->send->message = NULL;
    fcx_list_remove(&message->link);
    free(message);
}

bool message_may_be_lost(const struct message *message)
{
    const struct peer *peer = message->peer;
    const struct node *sender = peer->node, *receiver = peer->target;
    if (message->excused || peer->failed || sender->unconfirmed)
        return true;
    /* The sender has not stayed to hear of a reset. */
    if (sender->process->resets && (peer->removed || sender->state != NODE_OPEN))
        return true;
    if (world.features & FABCTX_MATCH && message->kind != MESSAGE_ACTIVE)
        return history_may_end_channel(peer) || peer->removed;
    if (message->kind == MESSAGE_SEND || message->kind == MESSAGE_NOTICE)
        return false;
    /* An inject has no request that could fail, so progress reports its loss. */
    if (message->kind == MESSAGE_INJECT)
        return peer->removed || message->serial < sender->loss_reported_at;
    /* An active message is kept until its sender is added. If one is lost, one end fails the other.
     */
    const struct peer *back = peer_of_node(receiver, sender);
    return peer->removed || !back || back->failed ||
           (sender->state != NODE_OPEN && history_may_end_channel(peer));
}
