"""Adding feeds to a Django site whose posts are in SQL, without stopping it.

    python django_site.py create-table
    gunicorn django_site:application --preload --workers 2    # new posts now reach the feeds
    python django_site.py backfill                            # and then the old ones

The store is ./rillfold-data, unless RILLFOLD_STORE names another.
"""

import sys
from functools import partial

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models, transaction
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.http import JsonResponse
from django.urls import path
from django.utils import timezone
from django.views import View
from msgspec import to_builtins

import rillfold

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite3"}},
)
application = get_wsgi_application()

db = rillfold.open()  # Once, at import. Threads share it, and forked workers go on using it.


class Post(models.Model):
    author = models.CharField(max_length=50)
    text = models.TextField()
    created = models.DateTimeField(default=timezone.now)

    class Meta:
        app_label = "site"

    def as_item(self):
        """With the post's own time, writing it twice, or after its removal, changes nothing."""
        return f"user:{self.author}", f"post:{self.pk}", self.created, {"text": self.text}


@receiver(post_save, sender=Post)
def add_to_feed(instance, created, **_):
    feed, item, time, data = instance.as_item()
    transaction.on_commit(partial(db.feeds.add, feed, item, data, time=time))
    if not created:
        transaction.on_commit(partial(db.feeds.edit, feed, item, data))


@receiver(post_delete, sender=Post)
def remove_from_feed(instance, **_):
    feed, item, _, _ = instance.as_item()
    transaction.on_commit(partial(db.feeds.remove, feed, item))


def backfill(batch_size=1000):
    """Safe during live writes, and safe to run again after a failure."""
    last = 0
    while posts := list(Post.objects.filter(pk__gt=last).order_by("pk")[:batch_size]):
        db.feeds.add_many(post.as_item() for post in posts)
        last = posts[-1].pk


class Posts(View):
    def get(self, request, user):
        page = db.feeds.read(f"user:{user}", cursor=request.GET.get("cursor"))
        return JsonResponse(to_builtins(page))

    def post(self, request, user):
        return JsonResponse({"id": Post.objects.create(author=user, text=request.body.decode()).pk})


class OnePost(View):
    def put(self, request, user, pk):
        for post in Post.objects.filter(author=user, pk=pk):
            post.text = request.body.decode()
            post.save()
        return JsonResponse({})

    def delete(self, request, user, pk):
        Post.objects.filter(author=user, pk=pk).delete()
        return JsonResponse({})


urlpatterns = [
    path("users/<user>/posts", Posts.as_view()),
    path("users/<user>/posts/<int:pk>", OnePost.as_view()),
]


def create_table():
    with connection.schema_editor() as editor:
        editor.create_model(Post)


if __name__ == "__main__":
    {"create-table": create_table, "backfill": backfill}[sys.argv[1]]()
